"""What the tools' `when` conditions and `approval` rules say in this run. One that fails lets nothing through."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from turnkeeper.common.environment import redact
from turnkeeper.common.text import one_line
from turnkeeper.runtime.toolbox import Toolset
from turnkeeper.storage.entries import Entry
from turnkeeper.tooling.rules import apply_rule, verdict
from turnkeeper.tooling.signature import Arguments
from turnkeeper.tooling.tool import Tool

if TYPE_CHECKING:
    from turnkeeper.runtime.run import Run

log = logging.getLogger("turnkeeper")


def for_this_user(run: "Run", toolset: Toolset) -> Toolset:
    withheld = {name: tool for name, tool in toolset.tools.items() if not _is_offered(run, tool)}
    if not withheld:
        return toolset
    return Toolset.of((tool for name, tool in toolset.tools.items() if name not in withheld), withheld)


def needs_approval(run: "Run", tool: Tool, args: Arguments) -> bool:
    rule = tool.policy.get("approval", False)
    if not callable(rule):
        return bool(rule)
    failure = f"The approval rule of {tool.name} failed, so the call waits for a decision"
    asks = _ask(run, lambda: apply_rule(rule, tool.signature.parse(args), tool.spec, run.tool_context()), failure)
    return asks is not False


def check_deps(run: "Run") -> None:
    """`deps` are never stored, so whoever resumes a turn has to pass them again."""
    if run.own_deps is None and run.open_turn[0].data.get("deps"):
        used = "None" if run.setup.deps is None else "the agent's own"
        _warn(run, f"This turn was sent with deps and resumed without them, so its tools get {used}. Pass deps again.")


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
