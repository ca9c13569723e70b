"""After feedback on a call, a model may send the corrected arguments alone."""

import re
from collections.abc import Sequence

from turnkeeper.exchange import ToolSpec
from turnkeeper.repair.arguments import check
from turnkeeper.repair.literals import MALFORMED
from turnkeeper.repair.reading import Draft
from turnkeeper.repair.schema import schema_of

_OBJECT = re.compile(r"""\s*+(?:<tool_call>\s*+)?(?P<value>(?:```\w*+\s*+)?\{\s*+["'“]?(?P<key>[\w-]*+).*)""", re.S)
_ENDS_IN_PROSE = re.compile(r"\}[\s`]*+[^\W\d][^{}]*+\Z")


def corrected_call(text: str, tools: Sequence[ToolSpec]) -> list[Draft]:
    """The call, if the text is one object that names parameters of these tools. It is nameless if two tools fit."""
    written = _OBJECT.match(text)
    if not written or _ENDS_IN_PROSE.search(text):
        return []
    fitting, valid = [], []
    for tool in tools:
        checked, declared = check(written["value"], tool), schema_of(tool.parameters).properties().keys()
        if declared & {*checked.args, written["key"]} or not (declared or checked.args or checked.problem):
            fitting.append(tool.name)
            valid += [] if checked.problem else [tool.name]
    names = valid or fitting
    if len(names) > 1:
        return [Draft("", problem=MALFORMED)]
    return [Draft(name, written["value"]) for name in names]
