"""Checking a set-up, from the settings to a short conversation with guidance on and off."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from turnkeeper.agent import Agent
from turnkeeper.calls.tool import Toolset
from turnkeeper.common.environment import redact
from turnkeeper.common.identity import DEFAULT_USER
from turnkeeper.errors import ModelError, TurnkeeperError
from turnkeeper.evaluation.player import turnkeeper_player
from turnkeeper.evaluation.runner import Outcome, play
from turnkeeper.evaluation.scenario import ScenarioFile
from turnkeeper.evaluation.trial import trial_file
from turnkeeper.models.base import Model, Traits, is_guided
from turnkeeper.models.providers import load_model
from turnkeeper.settings import Settings, load_settings
from turnkeeper.storage.store import Store
from turnkeeper.toolbox import Toolbox

_ROOM_FOR_TURNS = 2000
_SLOW_SECONDS = 30
_TRIAL_ROUNDS = 3
_SHARE_TO_PASS = 0.75
_AUTO = {"always": "on", "after_fault": "on after a fault", "never": "off"}


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "advice", "failed", "playing", "right", "wrong"]
    """The last three tell how the trial is going, and ask for no change."""
    subject: str
    text: str


@dataclass(frozen=True)
class _Score:
    """How the trial went under one value of the guidance setting."""

    guidance: str
    outcomes: list[Outcome]

    @property
    def right(self) -> int:
        return sum(not outcome.faults for outcome in self.outcomes)

    @property
    def unasked(self) -> int:
        return sum(outcome.unasked for outcome in self.outcomes)

    @property
    def points(self) -> int:
        """A side effect that nobody asked for is worse than any other wrong turn."""
        return self.right - self.unasked

    @property
    def passes(self) -> bool:
        return self.right >= _SHARE_TO_PASS * len(self.outcomes)

    def __str__(self) -> str:
        seconds = sum(outcome.seconds for outcome in self.outcomes)
        effects = f"{self.unasked} unasked side effect{'s' * (self.unasked != 1)}"
        return f"{self.right} of {len(self.outcomes)} trial turns right, {effects}, {seconds:.0f} s"


def check_up(model: str | None, db: str | None, trial: bool) -> Iterator[Finding]:
    """Findings as they come. A failure stops only the checks that depend on it."""
    try:
        settings = load_settings(model=model, db=db)
    except TurnkeeperError as error:
        yield Finding("failed", "settings", str(error))
        return
    yield _database(settings)
    tools = yield from _tools(settings)
    try:
        with closing(load_model(settings.model, settings)) as loaded:
            traits = loaded.traits(settings)
            yield from _model(settings.model, settings, traits, tools.tokens)
            if trial:
                yield from _trial(trial_file(tools.tools.values(), DEFAULT_USER), loaded, settings, None)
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
            yield from _trial(trial_file(agent.tools.values(), user_id), loaded, settings, agent)
    except TurnkeeperError as error:
        yield Finding("failed", "model", redact(str(error), settings.environment))


def _database(settings: Settings) -> Finding:
    try:
        Store(settings.db).close()
    except TurnkeeperError as error:
        return Finding("failed", "database", redact(str(error), settings.environment))
    return Finding("ok", "database", redact(settings.db, settings.environment))


def _tools(settings: Settings) -> Generator[Finding, None, Toolset]:
    try:
        with closing(Toolbox(None, {}, settings)) as toolbox:
            yield Finding("ok", "tools", ", ".join(toolbox.tools))
            return toolbox.current()
    except TurnkeeperError as error:
        yield Finding("failed", "tools", redact(str(error), settings.environment))
        return Toolset.of(())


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
        yield Finding("failed", "guidance", "off, so this model can call no tool. Set AGENT_GUIDANCE=on.")
    else:
        meaning = f", which for this model means {_AUTO[traits.guidance]}" if settings.guidance == "auto" else ""
        yield Finding("ok", "guidance", settings.guidance + meaning)


def _trial(file: ScenarioFile, model: Model, settings: Settings, like: Agent | None) -> Iterator[Finding]:
    """All turns one way, and only then the other, so that the server's cached prompt lasts. The way in use is first."""
    traits = model.traits(settings)
    ways = ["on", "off"] if is_guided(settings, traits) else ["off", "on"]
    in_use, scores = ways[0], []
    for guidance in ways if traits.takes_tools else ["on"]:
        subject = f"guidance {guidance}"
        try:
            score = yield from _play(file, model, like, guidance)
        except ModelError as error:  # A server may refuse what only one way sends, such as tools or a schema.
            yield Finding(
                "failed" if guidance == in_use else "wrong", subject, redact(str(error), settings.environment)
            )
            continue
        scores.append(score)
        yield Finding("ok" if score.passes else "failed" if guidance == in_use else "wrong", subject, str(score))
    if scores:
        best = max(scores, key=lambda score: score.points)  # A tie goes to the first, which needs no change.
        yield _verdict(best, scores, settings, in_use)
        yield from _other_advice(best, settings, traits)


def _play(file: ScenarioFile, model: Model, like: Agent | None, guidance: str) -> Generator[Finding, None, _Score]:
    scenario, subject, score = file.scenarios[0], f"guidance {guidance}", _Score(guidance, [])
    total = len(scenario.turns)
    yield Finding("playing", subject, f"{total} turns. The first is the slowest, as the model reads the tools.")
    player = turnkeeper_player(file, scenario, model, like=like, guidance=guidance, max_rounds=_TRIAL_ROUNDS)
    for outcome in play(file, scenario, player):
        score.outcomes.append(outcome)
        faults = f": {'; '.join(outcome.faults)}" if outcome.faults else ""
        text = f'{outcome.turn}/{total} in {outcome.seconds:.0f} s, "{outcome.user}"{faults}'
        yield Finding("wrong" if faults else "right", subject, text)
    return score


def _verdict(best: _Score, scores: list[_Score], settings: Settings, in_use: str) -> Finding:
    counts = "; ".join(
        f"{score.guidance}: {score.right} of {len(score.outcomes)} right, {score.unasked} unasked" for score in scores
    )
    if best.guidance == in_use:
        return Finding("ok", "guidance", f"Keep AGENT_GUIDANCE={settings.guidance} ({counts}).")
    return Finding("advice", "guidance", f"Set AGENT_GUIDANCE={best.guidance} ({counts}).")


def _other_advice(best: _Score, settings: Settings, traits: Traits) -> Iterator[Finding]:
    if not best.passes:
        yield Finding("advice", "model", 'Try a larger one, and compare the two with "turnkeeper eval".')
    if best.unasked:
        yield Finding("advice", "approval", "This model acts unasked. Give approval=True to each tool that matters.")
    if (slowest := max(outcome.seconds for outcome in best.outcomes[1:])) > _SLOW_SECONDS:
        yield Finding("advice", "speed", f"A turn took {slowest:.0f} s. Close busy programs, or use a smaller model.")
    if traits.guidance == "always" and settings.temperature:
        yield Finding("advice", "temperature", "Set AGENT_TEMPERATURE=0, so that calls do not vary.")
