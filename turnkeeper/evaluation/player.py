"""A Turnkeeper agent that takes a scenario's turns. Its tools are canned, and its database is thrown away."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from datetime import datetime, timezone
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from turnkeeper.agent import Agent
from turnkeeper.errors import MessageTooLong
from turnkeeper.evaluation.canned import CannedCalls
from turnkeeper.evaluation.runner import MadeCall, Played, Player, is_judged
from turnkeeper.evaluation.scenario import ExpectedTurn, Scenario, ScenarioFile
from turnkeeper.exchange import RawReply
from turnkeeper.models.base import Model
from turnkeeper.models.providers import load_model
from turnkeeper.results import Call, Turn
from turnkeeper.sessions.views import turn_of
from turnkeeper.settings import load_settings

_SESSION = "scenario"
_NOTHING_REAL = {"approve_tools": (), "fallback_models": (), "mcp_config": ""}


@contextmanager
def turnkeeper_player(
    file: ScenarioFile, scenario: Scenario, model: object, *, like: Agent | None = None, **settings: Any
) -> Iterator[Player]:
    """`like` lends its system prompt, `deps` and settings, in place of the file's. A `Model` is left open."""
    given = {name: value for name, value in settings.items() if value is not None}
    settings = (_settings_of(like) if like else file.settings) | _NOTHING_REAL | given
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
        self._canned = CannedCalls(scenario)
        default = load_settings().system_prompt
        own: dict[str, Any] = {
            "model": _borrowed(model, self._cut_off_if_due),
            "tools": [self._canned.tool(each) for each in file.tools_for(scenario)],
            "system_prompt": like.setup.system_prompt if like else lambda _: _either(self._prompt, default),
            "recall_scope": "user",  # The only other sessions are those that hold a turn's `recalled` texts.
            "deps": like.setup.deps if like else None,
            "clock": self._clock if file.now or any(turn.now for turn in scenario.turns) else None,
        }
        self.agent = Agent(**settings | own)

    def send(self, message: str) -> Played:
        expected = self._expected = next(self._turns, None) or ExpectedTurn(user=message)
        self._now = expected.now or self._now
        self._prompt = _either(expected.system_prompt, self._prompt)
        self._canned.expect(expected.calls)
        for text in expected.recalled:
            self.agent.sessions.load({"history": [{"role": "user", "content": text}]}, user_id=self._user)
        try:
            turn = self.agent.send(message, session_id=_SESSION, user_id=self._user)
            while turn.pending and (decisions := self._canned.decide(turn.pending)):
                turn = self.agent.resume(_SESSION, user_id=self._user, decisions=decisions)
        except MessageTooLong:
            return Played("", [], 0, 0)
        except _CutOff:
            turn = self._stored_turn()
        made = [self._canned.as_written(call) for call in _made(turn)]
        waiting = [MadeCall(call.name, call.args) for call in self._canned.unexpected]
        return Played(turn.reply, made, turn.usage.requests, turn.usage.output_tokens, waiting)

    def _cut_off_if_due(self) -> None:
        if self._expected.unfinished and len(_made(self._stored_turn())) >= len(self._expected.calls):
            raise _CutOff

    def _stored_turn(self) -> Turn:
        journal = self.agent.setup.store.journal(_SESSION, self._user)
        number = journal.session.turns
        return turn_of(journal.session, number, journal.turns(number, number))

    def _clock(self) -> datetime:
        now = self._now or datetime.now().astimezone()
        # Pydantic's own zones would show in the prompt under other names than Python's.
        offset = now.utcoffset()
        return now if offset is None else now.astimezone(timezone(offset))


def _either(text: str | None, default: Any) -> Any:
    return default if text is None else text


def _made(turn: Turn) -> list[Call]:
    return [call for call in turn.calls if is_judged(call) and call.status != "pending"]


def _settings_of(agent: Agent) -> dict[str, Any]:
    setup = agent.setup
    helpers = {"summary_model": setup.summary_model, "answer_model": setup.answer_model}
    lent = {name: _borrowed(setup.model(spec)) for name, spec in helpers.items() if not isinstance(spec, str | None)}
    return {name: value for name, value in vars(setup.settings).items() if name != "environment"} | lent
