"""Standing in for the tools, and for the user who is asked about their calls."""

from collections.abc import Sequence
from typing import Any, TypeVar

from turnkeeper.evaluation.runner import MadeCall
from turnkeeper.evaluation.scenario import CannedResult, CannedTool, ExpectedCall, NamedCall, Scenario, arguments_fit
from turnkeeper.results import Call, Pending
from turnkeeper.storage.ledger import Outcome
from turnkeeper.tooling.signature import Signature
from turnkeeper.tooling.tool import Tool, tool

_Value = TypeVar("_Value")


class CannedCalls:
    """Each expected call is used once, in order, so a repeated call can get another result or decision."""

    def __init__(self, scenario: Scenario) -> None:
        self._to_edit = {call.name for turn in scenario.turns for call in turn.calls if call.edited}
        self._tools: dict[str, CannedTool] = {}
        self.expect([])

    def expect(self, calls: Sequence[ExpectedCall]) -> None:
        """Start a turn."""
        self._undecided: list[tuple[NamedCall, ExpectedCall]] = [(call, call) for call in calls]
        self._results = [
            (call.edited or call, CannedResult(result=call.result, status=call.status))
            for call in calls
            if call.result is not None
        ]
        self._approved: dict[str, MadeCall] = {}
        self.unexpected: list[Pending] = []

    def tool(self, canned: CannedTool) -> Tool:
        self._tools[canned.name] = canned

        def invoke(args: dict[str, Any], _: object) -> Outcome:
            given = canned.refusal_of(args) or _take(self._results, canned.name, args) or canned.canned_for(args)
            return Outcome(given.status, given.text)

        return tool(
            Signature(canned.name, canned.description, canned.parameters, invoke, return_direct=canned.return_direct),
            side_effects=canned.side_effects,
            approval=canned.approval or canned.name in self._to_edit,
            timeout=None,  # With no thread each, the calls of a round take their results in order.
        )

    def decide(self, pending: Sequence[Pending]) -> list[dict[str, Any]] | None:
        """Expected calls are approved or edited. None if another waits too: a user would not let it through."""
        decisions: list[dict[str, Any]] = []
        for call in pending:
            known = call.id in self._approved or self._tools[call.name].refusal_of(call.args)
            expected = None if known else _take(self._undecided, call.name, call.args)
            if not known and expected is None:
                self.unexpected.append(call)
            self._approved.setdefault(call.id, MadeCall(call.name, call.args))
            edit = expected and expected.edited
            decisions.append({"type": "edit", "edited_action": edit.model_dump()} if edit else {"type": "approve"})
        return None if self.unexpected else decisions

    def as_written(self, call: Call) -> MadeCall:
        """The call before any edit."""
        return self._approved.get(call.id) or MadeCall(call.name, call.args)


def _take(unused: list[tuple[NamedCall, _Value]], name: str, args: dict[str, Any]) -> _Value | None:
    """Remove the first entry with these very arguments, or else the first that fits."""
    fitting = [
        (call.args != args, index)
        for index, (call, _) in enumerate(unused)
        if call.name == name and arguments_fit(call.args, args)
    ]
    return unused.pop(min(fitting)[1])[1] if fitting else None
