"""Sessions as a person sees them: the browser app, and a trace as one file."""

from turnkeeper.inspector.page import STATIC, trace_html
from turnkeeper.inspector.stats import turn_stats

__all__ = ["STATIC", "trace_html", "turn_stats"]
