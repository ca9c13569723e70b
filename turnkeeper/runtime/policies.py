"""What the tools' `when` conditions and `approval` rules say in this run. One that fails lets nothing through."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from turnkeeper.common.environment import redact
from turnkeeper.common.text import one_line
from turnkeeper.storage.entries import Entry
from turnkeeper.tooling.rules import Rule, apply_rule, verdict
from turnkeeper.tooling.signature import Arguments
from turnkeeper.tooling.tool import Tool
from turnkeeper.tooling.toolset import Toolset

if TYPE_CHECKING:
    from turnkeeper.runtime.run import Run

log = logging.getLogger("turnkeeper")


def for_this_user(run: "Run", toolset: Toolset) -> Toolset:
    withheld = {name: tool for name, tool in toolset.tools.items() if not _is_offered(run, tool)}
    if not withheld:
        return toolset
    return Toolset.of((tool for name, tool in toolset.tools.items() if name not in withheld), withheld)


def needs_approval(run: "Run", tool: Tool, args: Arguments) -> bool:
    def asks(rule: Rule) -> bool:
        failure = f"The approval rule of {tool.name} failed, so the call waits for a decision"
        said = _ask(run, lambda: apply_rule(rule, tool.signature.parse(args), tool.spec, run.tool_context()), failure)
        return said is not False

    return any(not callable(approval) or asks(approval) for approval in tool.approvals)


def _is_offered(run: "Run", tool: Tool) -> bool:
    if (condition := tool.policy.get("when")) is None:
        return True
    failure = f"when= of {tool.name} failed, so the tool is not offered"
    return bool(_ask(run, lambda: condition(run.tool_context()), failure))


def _ask(run: "Run", question: Callable[[], object], failure: str) -> bool | None:
    try:
        return verdict(question(), run.caller.loop, run.settings.tool_timeout)
    except (Exception, SystemExit) as error:
        cause = one_line(redact(f"{type(error).__name__}: {error}", run.settings.environment), 300)
        _warn(run, f"{failure} ({cause}).")
        return None


def _warn(run: "Run", text: str) -> None:
    """In the log and the trace, once a turn. Before the turn is recorded it is left to a later step."""
    if not (turn := run.window and run.turn):
        return
    if not any(entry.kind == "note" and entry.text == text for entry in run.journal.turns(turn, turn)):
        log.warning("%s", text)
        run.journal.record(Entry("note", turn, text, {"node": run.node}))
