"""Finding the variables that were meant to be one of ours."""

import re
from collections.abc import Collection
from difflib import get_close_matches

_PREFIX = "AGENT_"


def meant_variable(variable: str, known: Collection[str], cutoff: float = 0.8) -> str | None:
    """The one of `known` that `variable` nearly is. Other programs have `AGENT_` variables too, so most are none."""
    first, _, rest = re.sub(r"\W", "_", variable.upper()).partition("_")
    if variable in known or not get_close_matches(first, ["AGENT"], 1, 0.8):
        return None
    names = [name.removeprefix(_PREFIX) for name in known]
    reordered = [name for name in names if sorted(name.split("_")) == sorted(rest.split("_"))]
    close = reordered or get_close_matches(rest, names, 1, cutoff)
    return _PREFIX + close[0] if close else None
