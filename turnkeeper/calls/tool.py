"""`@tool`: a function with the policy for running it, the rules in that policy, and the tools of a step."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Literal, NotRequired, TypedDict, Unpack, overload

from langchain_core.tools import BaseTool
from pydantic import ValidationError

from turnkeeper.calls.context import ToolContext
from turnkeeper.calls.langchain_tool import of_langchain_tool
from turnkeeper.calls.signature import Arguments, Signature, of_function
from turnkeeper.common.identity import checked_role
from turnkeeper.common.text import one_line
from turnkeeper.common.threads import background_loop
from turnkeeper.common.times import LONGEST_WAIT, MAX_YEARS_AHEAD
from turnkeeper.errors import ConfigError
from turnkeeper.exchange import ToolSpec
from turnkeeper.memory.tokens import tool_tokens
from turnkeeper.results import DECISION_TYPES
from turnkeeper.settings import Settings

Rule = Callable[..., bool | Awaitable[bool]]
Condition = Callable[[ToolContext], object]
_CONTEXT = "ctx"
_USUAL_FOR_ALL = ("args", "arguments")


def check_rule(rule: Rule, spec: ToolSpec) -> None:
    """A rule that cannot be called would ask about every call, and look as if it worked."""
    known = list(spec.parameters.get("properties", {}))
    whole = _takes_all_as(rule, known)
    for name, parameter in _named(rule).items():
        if name in known or _is_context(parameter) or parameter.default is not parameter.empty:
            continue
        if name != whole or (name not in _USUAL_FOR_ALL and get_close_matches(name, known, cutoff=0.7)):
            raise ConfigError(
                f'The approval rule of {spec.name} takes "{name}", which is not one of its arguments. '
                f'A rule may take {", ".join([*known, _CONTEXT])}, or "args" for all the arguments as a dict.'
            )


def check_condition(condition: object, spec: ToolSpec) -> None:
    try:
        inspect.signature(condition).bind(None)  # type: ignore[arg-type]
    except TypeError:
        raise ConfigError(
            f"when= of {spec.name} must be a function of the context alone, as in when=lambda ctx: ctx.deps.is_staff."
        ) from None


def apply_rule(rule: Rule, args: Arguments, spec: ToolSpec, context: ToolContext) -> object:
    known, named = spec.parameters.get("properties", {}), _named(rule)
    given = dict(args) if _takes_any_name(rule) else {name: args[name] for name in named if name in args}
    given |= {name: context for name, each in named.items() if name not in known and _is_context(each)}
    if whole := _takes_all_as(rule, known):
        given[whole] = args
    by_position = [given.pop(name) for name, each in named.items() if each.kind is each.POSITIONAL_ONLY]
    return rule(*by_position, **given)


def verdict(value: object, loop: asyncio.AbstractEventLoop | None, seconds: float | None) -> bool:
    """What a rule or a condition returned, awaited if it is async."""
    if not inspect.isawaitable(value):
        return bool(value)

    async def awaited() -> Any:
        return await value

    task = asyncio.run_coroutine_threadsafe(awaited(), loop or background_loop())
    try:
        return bool(task.result(seconds))
    finally:
        task.cancel()


def _takes_all_as(rule: Rule, known: Collection[str]) -> str | None:
    """Apart from the context, the rule's only parameter, if that is none of the tool's."""
    names = [name for name, each in _named(rule).items() if name in known or not _is_context(each)]
    return names[0] if len(names) == 1 and names[0] not in known and not _takes_any_name(rule) else None


def _named(rule: Rule) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(rule).parameters.values()
    return {each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


def _takes_any_name(rule: Rule) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in inspect.signature(rule).parameters.values())


def _is_context(parameter: inspect.Parameter) -> bool:
    return parameter.name == _CONTEXT or parameter.annotation in (ToolContext, ToolContext.__name__)


class ApprovalConfig(TypedDict):
    """As LangChain's human-in-the-loop middleware takes it. Every call waits."""

    allowed_decisions: Sequence[str]
    description: NotRequired[str]


Approval = bool | Literal["always"] | Rule | ApprovalConfig
ApprovalsByName = Mapping[str, Approval]
ToolSource = Callable[..., Any] | BaseTool | Signature
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Policy(TypedDict, total=False):
    name: str
    description: str
    approval: Approval
    """A rule takes the arguments that it names, or all as one dict, and `ctx`. Nothing can lift `"always"`."""
    approver: str
    """The role that decides, in place of the session's user. Without `approval`, it decides on every call."""
    expires: timedelta
    """A call that has waited this long for its decision is declined."""
    when: Condition
    """The tool is offered, and can run, only while this is true of the `ToolContext`."""
    idempotent: bool
    """Safe to run again when the outcome is unknown."""
    side_effects: bool
    """Runs alone and in order. Left out: true unless the tool is idempotent and needs no approval."""
    timeout: float | None
    """Seconds, in place of the setting. None: no limit, and a sync tool runs on the turn's own thread."""
    offered: Callable[[Settings], object]
    """Whether the tool is offered at all, given the settings."""


@dataclass(frozen=True, kw_only=True)
class SubAgent(Signature):
    """An agent as a tool of another."""

    own_tools: Callable[[], Mapping[str, "Tool"]]
    setup: Any
    open_job: Callable[..., Any]
    """These two come from its `Agent`, and only `nodes/shared/sub_agents.py` uses them."""
    guards: tuple[ApprovalsByName, ...] = ()
    """The `approval` of each agent above it."""

    @property
    def tools(self) -> Mapping[str, "Tool"]:
        return {name: each.guarded_by(self.guards) for name, each in self.own_tools().items()}


@dataclass(frozen=True, eq=False)
class Tool:
    source: ToolSource
    policy: Policy
    inherited: tuple[Approval, ...] = ()
    """In a sub-agent, what the agents above it ask for. They can add to its own approval, but not lift it."""

    @cached_property
    def signature(self) -> Signature:
        if isinstance(self.source, Signature):
            return self.source
        return of_langchain_tool(self.source) if isinstance(self.source, BaseTool) else of_function(self.source)

    @cached_property
    def spec(self) -> ToolSpec:
        name = self.policy.get("name", self.signature.name)
        if not _NAME.fullmatch(name):
            raise ConfigError(
                f'Providers refuse the tool name "{name}". '
                'Give it up to 64 letters, digits, _ or -, as in tool(function, name="...").'
            )
        return ToolSpec(name, self.policy.get("description", self.signature.description), self.signature.parameters)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def approver(self) -> str | None:
        return self.policy.get("approver")

    @property
    def approvals(self) -> list[Approval]:
        """A call waits if any of these says so."""
        return [each for each in (self.policy.get("approval", False), *self.inherited) if each]

    @property
    def allowed_decisions(self) -> tuple[str, ...]:
        configs = [each for each in self.approvals if isinstance(each, dict)]
        return tuple(kind for kind in DECISION_TYPES if all(kind in each["allowed_decisions"] for each in configs))

    @property
    def approval_description(self) -> str:
        return next(
            (each["description"] for each in self.approvals if isinstance(each, dict) and "description" in each), ""
        )

    @property
    def idempotent(self) -> bool:
        return self.policy.get("idempotent", False)

    @property
    def side_effects(self) -> bool:
        declared = self.policy.get("side_effects", not self.idempotent or bool(self.approvals))
        return declared or self.sub_agent is not None

    @property
    def runs_alone(self) -> bool:
        """A sub-agent that is declared free of side effects may run beside others. Its calls keep their own guards."""
        return self.policy.get("side_effects", True) if self.sub_agent else self.side_effects

    @property
    def return_direct(self) -> bool:
        """Its result is the turn's reply."""
        return self.signature.return_direct

    @property
    def sub_agent(self) -> SubAgent | None:
        return self.source if isinstance(self.source, SubAgent) else None

    def fault(self, args: Arguments) -> str:
        """What is wrong with these arguments; empty if nothing is."""
        try:
            self.signature.parse(args)
        except ValidationError as error:
            return problems(error)
        except (Exception, SystemExit) as error:  # A validator may raise anything.
            return one_line(f"{type(error).__name__}: {error}", 300)
        return ""

    def same_arguments(self, one: Arguments, other: Arguments) -> bool:
        """Spelling out a default makes no new call."""
        return one == other or (not self.fault(one) and self.signature.parse(one) == self.signature.parse(other))

    def guarded_by(self, guards: Sequence[ApprovalsByName]) -> "Tool":
        """This tool under the `approval` of the agents above its own."""
        if not self.sub_agent and not any(self.name in each for each in guards):
            return self
        inherited = (*self.inherited, *(each[self.name] for each in guards if self.name in each))
        guarded = replace(self.guarding(guards), inherited=inherited)
        if not self.sub_agent:
            vars(guarded)["signature"] = self.signature  # It is slow to build.
        return guarded

    def guarding(self, guards: Sequence[ApprovalsByName]) -> "Tool":
        """If this is a sub-agent, with its tools under this `approval` too."""
        agent = self.sub_agent
        return replace(self, source=replace(agent, guards=(*agent.guards, *guards))) if agent else self

    def check_policy(self) -> None:
        for approval in (self.policy.get("approval"), *self.inherited):
            if callable(approval):
                check_rule(approval, self.spec)
            elif isinstance(approval, Mapping) and not (_is_config(approval) and self.allowed_decisions):
                raise ConfigError(
                    f'The approval of {self.name} cannot be honoured. As a dict, it takes "allowed_decisions", a list '
                    f'with any of {", ".join(DECISION_TYPES)}, and "description", a text. For "when", give a rule.'
                )
        if (condition := self.policy.get("when")) is not None:
            check_condition(condition, self.spec)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not callable(self.source):
            raise TypeError(f"{self.name} is not a plain function. Run it through an Agent.")
        return self.source(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool":
        """Lets `@tool` decorate a method."""
        if instance is None or not inspect.isfunction(self.source):
            return self
        return replace(self, source=self.source.__get__(instance, owner))


@overload
def tool(source: ToolSource, /, **policy: Unpack[Policy]) -> Tool: ...
@overload
def tool(**policy: Unpack[Policy]) -> Callable[[ToolSource], Tool]: ...
def tool(source: ToolSource | None = None, /, **policy: Unpack[Policy]) -> Tool | Callable[[ToolSource], Tool]:
    """Make a tool of a function, or change the policy of an existing or LangChain tool.

    The docstring tells the model when to use it, and the type hints what to pass. `Policy` lists the options.
    """
    if unknown := policy.keys() - Policy.__optional_keys__:
        raise ConfigError(f"@tool has no option {min(unknown)}. It takes: {', '.join(Policy.__annotations__)}.")
    if (approver := policy.get("approver")) is not None:
        checked_role(approver)
    expires = policy.get("expires")
    if expires is not None and not (isinstance(expires, timedelta) and timedelta(0) < expires <= LONGEST_WAIT):
        raise ConfigError(f"expires is {expires!r}. Give a timedelta above zero, of up to {MAX_YEARS_AHEAD} years.")
    if source is None:
        return lambda function: tool(function, **policy)
    if isinstance(source, Tool):
        merged = source.policy | policy
        if source.policy.get("approval") == "always":
            merged["approval"] = "always"
        return Tool(source.source, _with_implied_approval(merged))
    if not callable(source) and not isinstance(source, BaseTool | Signature):
        raise ConfigError(f"{one_line(repr(source), 60)} is not a tool. Pass a function or a LangChain tool.")
    return Tool(source, _with_implied_approval(policy))


def at_every_depth(tools: Mapping[str, Tool]) -> Iterator[Tool]:
    for each in tools.values():
        yield each
        yield from at_every_depth(each.sub_agent.tools if each.sub_agent else {})


def _is_config(approval: Mapping[str, object]) -> bool:
    """LangChain's "respond" is accepted, but never offered."""
    allowed = approval.get("allowed_decisions")
    return (
        isinstance(approval, dict)
        and approval.keys() <= ApprovalConfig.__annotations__.keys()
        and isinstance(approval.get("description", ""), str)
        and isinstance(allowed, list | tuple)
        and all(kind in (*DECISION_TYPES, "respond") for kind in allowed)
    )


def _with_implied_approval(policy: Policy) -> Policy:
    return {"approval": True, **policy} if policy.get("approver") else policy


def problems(error: ValidationError) -> str:
    """Without the offending values: a small model copies what it is shown."""
    return "; ".join(
        ": ".join(filter(None, (".".join(map(str, problem["loc"])), problem["msg"]))) for problem in error.errors()[:5]
    )


@dataclass(frozen=True)
class Toolset:
    tools: Mapping[str, Tool]
    specs: tuple[ToolSpec, ...]
    tokens: int
    """What the specs take of a prompt."""
    withheld: Mapping[str, Tool] = field(default_factory=dict)
    """Tools whose `when` is false for this run."""

    @classmethod
    def of(cls, tools: Iterable[Tool], withheld: Mapping[str, Tool] | None = None) -> "Toolset":
        named = {each.name: each for each in tools}
        specs = tuple(each.spec for each in named.values())
        return cls(named, specs, tool_tokens(specs), withheld or {})

    @property
    def decidable(self) -> Mapping[str, Tool]:
        """A waiting call to a withheld tool can still be decided on, though it will not run."""
        return {**self.withheld, **self.tools}

    def guarded_by(self, guards: Sequence[ApprovalsByName]) -> "Toolset":
        return (
            replace(self, tools={name: each.guarded_by(guards) for name, each in self.tools.items()})
            if guards
            else self
        )

    def fits(self, prompt_tokens: int) -> bool:
        """Whether all of them leave enough of a prompt to the conversation."""
        return self.tokens <= prompt_tokens // 2
