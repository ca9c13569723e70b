"""A Turnkeeper agent that takes a scenario's turns. Its tools are canned, and its database is thrown away."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from datetime import datetime, timezone
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from turnkeeper import Agent, Hooks, Stop, ToolContext
from turnkeeper.calls.signature import Signature
from turnkeeper.calls.tool import Tool, tool
from turnkeeper.errors import MessageTooLong
from turnkeeper.evaluation.runner import MadeCall, Played, Player, is_judged
from turnkeeper.evaluation.scenario import (
    CannedResult,
    CannedTool,
    ExpectedCall,
    ExpectedTurn,
    NamedCall,
    Scenario,
    ScenarioFile,
    arguments_fit,
)
from turnkeeper.exchange import RawReply
from turnkeeper.models.base import Model
from turnkeeper.models.providers import load_model
from turnkeeper.results import Call, Turn
from turnkeeper.settings import load_settings
from turnkeeper.storage.ledger import Outcome

_SESSION = "scenario"
_NO_OUTSIDE_EFFECTS = {"approve_tools": (), "fallback_models": (), "mcp_config": ""}
_Value = TypeVar("_Value")


@contextmanager
def turnkeeper_player(
    file: ScenarioFile, scenario: Scenario, model: object, *, like: Agent | None = None, **settings: Any
) -> Iterator[Player]:
    """`like` lends its system prompt, `deps` and settings, in place of the file's. A `Model` is left open."""
    given = {name: value for name, value in settings.items() if value is not None}
    settings = (_settings_of(like) if like else file.settings) | _NO_OUTSIDE_EFFECTS | given
    with ExitStack() as stack:
        if not isinstance(model, Model):
            loaded = load_settings(**file.settings | given | {"model": model if isinstance(model, str) else None})
            model = stack.enter_context(closing(load_model(model or loaded.model, loaded)))
        folder = Path(stack.enter_context(TemporaryDirectory()))
        player = _Player(file, scenario, model, like, settings | {"db": folder / "eval.db"})
        with player.agent:
            yield player.send


class _CutOff(Exception):
    """Ends a turn that the scenario leaves unfinished."""


def _borrowed(model: Model, before_request: Callable[[], None] = lambda: None) -> Model:
    """A model that outlives the agent: closing it does nothing."""

    def complete(*args: Any) -> RawReply:
        before_request()
        return model.complete(*args)

    lent = copy(model)
    vars(lent).update(complete=complete, close=lambda: None)
    return lent


class _Player:
    def __init__(
        self, file: ScenarioFile, scenario: Scenario, model: Model, like: Agent | None, settings: dict[str, Any]
    ) -> None:
        self._turns = iter(scenario.turns)
        self._expected = scenario.turns[0]
        self._user = scenario.user_id
        self._now = file.now
        self._prompt = file.system_prompt if scenario.system_prompt is None else scenario.system_prompt
        self._canned = _CannedCalls(scenario)
        default = load_settings().system_prompt

        def prompt(ctx: ToolContext) -> str:
            return like.system_prompt(ctx.session_id, user_id=ctx.user_id) if like else _either(self._prompt, default)

        own: dict[str, Any] = {
            "model": _borrowed(model, self._cut_off_if_due),
            "tools": [self._canned.tool(each) for each in file.tools_for(scenario)],
            "system_prompt": prompt,
            "recall_scope": "user",  # The only other sessions are those that hold a turn's `recalled` texts.
            "hooks": [_Rewrites(self._canned)] if self._canned.has_rewrites else [],
            "deps": like.arguments["deps"] if like else None,
            "clock": self._clock if file.now or any(turn.now for turn in scenario.turns) else None,
        }
        self.agent = Agent(**settings | own)

    def send(self, message: str) -> Played:
        expected = self._expected = next(self._turns, None) or ExpectedTurn(user=message)
        self._now = expected.now or self._now
        self._prompt = _either(expected.system_prompt, self._prompt)
        self._canned.expect(expected.calls, expected.hidden_tools)
        for text in expected.recalled:
            self.agent.sessions.load({"history": [{"role": "user", "content": text}]}, user_id=self._user)
        images, files = expected.attachments()
        try:
            turn = self.agent.send(
                message,
                session_id=_SESSION,
                user_id=self._user,
                images=images,
                files=files,
                max_rounds=expected.max_rounds,
            )
            while turn.pending and (decisions := self._canned.decide(turn)):
                turn = self.agent.resume(_SESSION, user_id=self._user, decisions=decisions)
        except MessageTooLong:
            return Played("", [], 0, 0)
        except _CutOff:
            turn = self.agent.sessions.turn(_SESSION, user_id=self._user)
        made = [self._canned.as_written(call) for call in _made(turn)]
        waiting = [MadeCall(call.name, call.args) for call in self._canned.unexpected]
        return Played(turn.reply, made, turn.usage.requests, turn.usage.output_tokens, waiting)

    def _cut_off_if_due(self) -> None:
        if self._expected.unfinished or self._expected.stopped:
            so_far = self.agent.sessions.turn(_SESSION, user_id=self._user)
            if len(_made(so_far)) >= len(self._expected.calls):
                raise Stop(self._expected.stopped) if self._expected.stopped else _CutOff

    def _clock(self) -> datetime:
        now = self._now or datetime.now().astimezone()
        # Pydantic's own zones would show in the prompt under other names than Python's.
        offset = now.utcoffset()
        return now if offset is None else now.astimezone(timezone(offset))


def _either(value: object, default: Any) -> Any:
    return default if value is None else value


def _made(turn: Turn) -> list[Call]:
    return [call for call in turn.calls if is_judged(call) and call.status != "pending"]


def _settings_of(agent: Agent) -> dict[str, Any]:
    helpers = {name: agent.arguments.get(name) for name in ("summary_model", "answer_model")}
    lent = {name: _borrowed(agent.model(spec)) for name, spec in helpers.items() if not isinstance(spec, str | None)}
    return {name: value for name, value in vars(agent.settings).items() if name != "environment"} | lent


class _CannedCalls:
    """Stands in for the tools, for `on_call`, and for the user who is asked about the calls.

    Each expected call is used once, in order, so a repeated call can get another result or decision.
    """

    def __init__(self, scenario: Scenario) -> None:
        self._to_edit = {call.name for turn in scenario.turns for call in turn.calls if call.edited}
        self._tools: dict[str, CannedTool] = {}
        self._hidden: list[str] = []
        self.has_rewrites = any(call.after_hooks is not None for turn in scenario.turns for call in turn.calls)
        self.expect([], None)

    def expect(self, calls: Sequence[ExpectedCall], hidden_tools: list[str] | None) -> None:
        """Start a turn."""
        self._hidden = _either(hidden_tools, self._hidden)
        self._edits = [call.edited for call in calls if call.edited]
        self._unscreened: list[tuple[NamedCall, ExpectedCall]] = [(call, call) for call in calls]
        self._undecided = list(self._unscreened)
        self._with_results = [(call.edited or call, call) for call in calls if call.result is not None]
        self._approved: dict[str, MadeCall] = {}
        self.unexpected: list[Call] = []

    def tool(self, canned: CannedTool) -> Tool:
        self._tools[canned.name] = canned

        def invoke(args: dict[str, Any], _: object) -> Outcome:
            given = canned.refusal_of(args) or self._own_result(canned.name, args) or canned.canned_for(args)
            return Outcome(given.status, given.text)

        return tool(
            Signature(canned.name, canned.description, canned.parameters, invoke, return_direct=canned.return_direct),
            side_effects=canned.side_effects,
            approval=canned.approval or canned.name in self._to_edit,
            when=lambda _: canned.name not in self._hidden,
            timeout=None,  # With no thread each, the calls of a round take their results in order.
        )

    def _own_result(self, name: str, args: dict[str, Any]) -> CannedResult | None:
        if (call := _take(self._with_results, name, args)) is None:
            return None
        self._hidden = _either(call.hidden_tools, self._hidden)
        return CannedResult(result=call.result, status=call.status)

    def rewritten(self, name: str, args: dict[str, Any]) -> dict[str, Any] | None:
        if NamedCall.model_construct(name=name, args=args) in self._edits:  # It was saved as the hooks left it.
            return None
        call = _take(self._unscreened, name, args)
        if call is None or call.after_hooks is None:
            return None
        return call.after_hooks | {each: args[each] for each in call.args}

    def decide(self, turn: Turn) -> list[dict[str, Any]] | None:
        """Expected calls are approved or edited. None if another waits too: a user would not let it through."""
        decisions: list[dict[str, Any]] = []
        made = {call.id: call for call in turn.calls}  # As the model wrote them, which is what a scenario expects.
        for pending in turn.pending:
            call = made[pending.tool_call_id]
            known = call.id in self._approved or self._tools[call.name].refusal_of(call.args)
            expected = None if known else _take(self._undecided, call.name, call.args)
            if not known and expected is None:
                self.unexpected.append(call)
            self._approved.setdefault(call.id, MadeCall(call.name, call.args))
            edit = expected and expected.edited
            decision = {"type": "edit", "edited_action": edit.model_dump()} if edit else {"type": "approve"}
            decisions.append(decision | {"call_id": pending.id})
        return None if self.unexpected else decisions

    def as_written(self, call: Call) -> MadeCall:
        """The call before any edit."""
        return self._approved.get(call.id) or MadeCall(call.name, call.args)


class _Rewrites(Hooks):
    def __init__(self, canned: _CannedCalls) -> None:
        self._canned = canned

    def on_call(self, name: str, args: dict[str, Any], ctx: ToolContext) -> dict[str, Any] | None:
        return self._canned.rewritten(name, args)


def _take(unused: list[tuple[NamedCall, _Value]], name: str, args: dict[str, Any]) -> _Value | None:
    """Remove the first entry with these very arguments, or else the first that fits."""
    fitting = [
        (call.args != args, index)
        for index, (call, _) in enumerate(unused)
        if call.name == name and arguments_fit(call.args, args)
    ]
    return unused.pop(min(fitting)[1])[1] if fitting else None
