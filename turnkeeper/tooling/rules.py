"""Calling a tool's `approval` rule and its `when` condition, which the application writes."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection
from difflib import get_close_matches
from typing import Any

from turnkeeper.common.threads import background_loop
from turnkeeper.errors import ConfigError
from turnkeeper.exchange import ToolSpec
from turnkeeper.tooling.context import ToolContext
from turnkeeper.tooling.signature import Arguments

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
