"""Reading, forking, exporting and importing sessions."""

from turnkeeper.sessions.api import Sessions

__all__ = ["Sessions"]
