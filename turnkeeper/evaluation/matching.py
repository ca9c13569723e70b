"""Whether a reply or a call's arguments are what a scenario expects."""

import json
import re
from typing import Any


def is_pattern(expected: Any) -> bool:
    return isinstance(expected, dict) and expected.keys() == {"matches"}


def found(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE | re.DOTALL) is not None


def as_text(value: Any) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str, sort_keys=True)
    if isinstance(value, float):
        return str(int(value) if value.is_integer() else float(value))
    return str(value)


def arguments_fit(expected: dict[str, Any], given: dict[str, Any]) -> bool:
    """Whether each expected argument was given. Others are free, and case is ignored."""

    def fits(wanted: Any, value: Any) -> bool:
        if is_pattern(wanted):
            return found(str(wanted["matches"]), as_text(value))
        if isinstance(value, str) and str(wanted) == value:  # A number such as 1.10, as it was typed.
            return True
        if isinstance(value, bool) and isinstance(wanted, str):
            return wanted.casefold() in (("true", "yes", "on") if value else ("false", "no", "off"))
        return as_text(wanted).casefold() == as_text(value).casefold()

    return all(name in given and fits(wanted, given[name]) for name, wanted in expected.items())
