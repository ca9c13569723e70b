"""Names to models. Each provider's quirks stay in its own file."""
