"""A call from its definition to its outcome: `@tool`, hooks, planning, decisions and the executor."""
