"""What several steps share. Start with `run.py`, which no code outside `nodes/` may import."""
