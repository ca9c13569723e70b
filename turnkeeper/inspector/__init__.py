"""Sessions as a person sees them: the browser app, a trace as one file, and a turn in a notebook."""

from turnkeeper.common.notebook import turn_html
from turnkeeper.inspector.page import STATIC, trace_html
from turnkeeper.inspector.stats import turn_stats

__all__ = ["STATIC", "trace_html", "turn_html", "turn_stats"]
