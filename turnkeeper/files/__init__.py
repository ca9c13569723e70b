"""A session's files, and the formats that they come in."""
