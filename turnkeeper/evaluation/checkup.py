"""Checking a set-up, from the settings to a few real calls."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from turnkeeper.agent import Agent
from turnkeeper.calls.tool import Toolset
from turnkeeper.common.environment import redact
from turnkeeper.common.identity import DEFAULT_USER
from turnkeeper.errors import TurnkeeperError
from turnkeeper.evaluation.player import turnkeeper_player
from turnkeeper.evaluation.runner import Outcome, play
from turnkeeper.evaluation.scenario import CannedTool, load_scenarios
from turnkeeper.models.base import Model, Traits
from turnkeeper.models.providers import load_model
from turnkeeper.settings import Settings, load_settings
from turnkeeper.storage.store import Store
from turnkeeper.toolbox import Toolbox

_TRIAL = Path(__file__).with_name("checkup.yaml")
_ROOM_FOR_TURNS = 2000
_SLOW_SECONDS = 30
_AUTO = {"always": "on", "after_fault": "on after a fault", "never": "off"}


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "advice", "failed"]
    subject: str
    text: str


def check_up(model: str | None, db: str | None, trial: bool) -> Iterator[Finding]:
    """Findings as they come. A failure stops only the checks that depend on it."""
    try:
        settings = load_settings(model=model, db=db)
    except TurnkeeperError as error:
        yield Finding("failed", "settings", str(error))
        return
    yield _database(settings)
    tool_tokens = yield from _tools(settings)
    try:
        with closing(load_model(settings.model, settings)) as loaded:
            traits = loaded.traits(settings)
            yield from _model(settings.model, settings, traits, tool_tokens)
            if trial:
                yield from _calls(settings, traits, partial(_try, loaded, None, DEFAULT_USER))
    except TurnkeeperError as error:
        yield Finding("failed", "model", redact(str(error), settings.environment))


def check_agent(agent: Agent, model: str | None, user_id: str, trial: bool) -> Iterator[Finding]:
    """The same for the user's own agent. The trial runs under its prompt, with its tools on offer but canned."""
    settings = agent.settings
    yield Finding("ok", "database", redact(settings.db, settings.environment))
    yield Finding("ok", "tools", ", ".join(agent.tools) or "none")
    try:
        loaded = agent.model(model)
        traits = loaded.traits(settings)
        yield from _model(model or loaded.name, settings, traits, Toolset.of(agent.tools.values()).tokens)
        if trial:
            yield from _calls(settings, traits, partial(_try, loaded, agent, user_id))
    except TurnkeeperError as error:
        yield Finding("failed", "model", redact(str(error), settings.environment))


def _database(settings: Settings) -> Finding:
    try:
        Store(settings.db).close()
    except TurnkeeperError as error:
        return Finding("failed", "database", redact(str(error), settings.environment))
    return Finding("ok", "database", redact(settings.db, settings.environment))


def _tools(settings: Settings) -> Generator[Finding, None, int]:
    try:
        with closing(Toolbox(None, {}, settings)) as toolbox:
            yield Finding("ok", "tools", ", ".join(toolbox.tools))
            return toolbox.tokens
    except TurnkeeperError as error:
        yield Finding("failed", "tools", redact(str(error), settings.environment))
        return 0


def _model(name: str, settings: Settings, traits: Traits, tool_tokens: int) -> Iterator[Finding]:
    support = "its own tool support" if traits.takes_tools else "no tool support of its own"
    # Only Ollama and the embedded model are asked about themselves.
    known = f"with {support}" if traits.guidance != "never" else "which only the trial calls can check"
    yield Finding("ok", "model", f"{name}, {known}")
    sizes = f"{traits.context_tokens:,} tokens, of which the tools take about {tool_tokens:,}"
    if settings.context_tokens and traits.context_tokens < settings.context_tokens:
        yield Finding("advice", "context", f"{sizes}. That is the model's limit, so lower AGENT_CONTEXT_TOKENS.")
    elif traits.prompt_tokens - tool_tokens < _ROOM_FOR_TURNS:
        fix = "Raise AGENT_CONTEXT_TOKENS, or offer fewer tools."
        yield Finding("advice", "context", f"{sizes}. Few turns will fit, or only some tools at a time. {fix}")
    else:
        yield Finding("ok", "context", sizes)
    if settings.guidance == "off" and not traits.takes_tools:
        yield Finding("failed", "guidance", "off, so this model can call no tool. Set AGENT_GUIDANCE=auto.")
    else:
        meaning = f", which for this model means {_AUTO[traits.guidance]}" if settings.guidance == "auto" else ""
        yield Finding("ok", "guidance", settings.guidance + meaning)


def _calls(settings: Settings, traits: Traits, trial: Callable[[str], list[Outcome]]) -> Iterator[Finding]:
    if settings.guidance == "off" and not traits.takes_tools:
        return
    outcomes = trial(settings.guidance)
    right, slowest = _right(outcomes), max(outcome.seconds for outcome in outcomes[1:])
    summary = f"{right} of {len(outcomes)} trial turns right, in {sum(o.seconds for o in outcomes):.0f} s"
    if wrong := next((outcome for outcome in outcomes if outcome.faults), None):
        yield Finding("failed", "calls", f'{summary}. For "{wrong.user}": {"; ".join(wrong.faults)}.')
        guided = settings.guidance == "on" or (settings.guidance == "auto" and traits.guidance == "always")
        other = "off" if guided else "on"
        if traits.takes_tools and (better := _right(trial(other))) > right:
            yield Finding("advice", "guidance", f"Set AGENT_GUIDANCE={other}: it got {better} right.")
        else:
            yield Finding("advice", "model", 'Try a larger one, and compare the two with "turnkeeper eval".')
    else:
        yield Finding("ok", "calls", summary)
    if slowest > _SLOW_SECONDS:
        yield Finding("advice", "speed", f"A turn took {slowest:.0f} s. Close busy programs, or use a smaller model.")
    if traits.guidance == "always" and settings.temperature:
        yield Finding("advice", "temperature", "Set AGENT_TEMPERATURE=0, so that calls do not vary.")


def _try(model: Model, agent: Agent | None, user_id: str, guidance: str) -> list[Outcome]:
    file = load_scenarios(_TRIAL)
    scenario = file.scenarios[0].model_copy(update={"user_id": user_id})
    if agent:
        own = {name: CannedTool.describing(each) for name, each in agent.tools.items()}
        file.tools[:] = (own | {each.name: each for each in file.tools}).values()
    return list(play(file, scenario, turnkeeper_player(file, scenario, model, like=agent, guidance=guidance)))


def _right(outcomes: list[Outcome]) -> int:
    return sum(not outcome.faults for outcome in outcomes)
