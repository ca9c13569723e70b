"""What programs may rely on. Add to `released/surface.txt` by hand, and never remove what a release has shown."""

import argparse
import dataclasses
import inspect
import pkgutil
from importlib import import_module
from pathlib import Path

import turnkeeper
from turnkeeper import agent, results, tools
from turnkeeper.calls.tool import Policy
from turnkeeper.cli import COMMANDS
from turnkeeper.cli.printing import Exit
from turnkeeper.server import create_app
from turnkeeper.sessions import Sessions
from turnkeeper.settings import Settings
from turnkeeper.storage.profiles import Profiles

MODULES = ("", ".graph", ".nodes", ".server", ".studio", ".testing")
RETURNED = (results.Hit, results.Message, results.Session, results.Step, results.TurnTrace, results.Usage, Settings)
UNPROMISED = {
    *(f"Agent.{name}" for name in ("aask_model", "arguments", "find_sessions", "keys", "model", "model_name")),
    *(f"Agent.{name}" for name in ("now", "settings", "system_prompt", "tools")),
    *(f"Sessions.{name}" for name in ("check_edit", "owner", "screened", "standing")),
}
"""The package's own front ends use these. The manual does not show them, so they may change."""


def public(names):
    return [name for name in names if not name.startswith("_") and name not in ("self", "environment")]


def members(label, value):
    if dataclasses.is_dataclass(value):
        yield from (f"{label}.{name}" for name in public(field.name for field in dataclasses.fields(value)))
    elif inspect.isfunction(value) or value is turnkeeper.Agent:
        yield from (f"{label}({name})" for name in public(inspect.signature(value).parameters))


def python_names():
    for module in (import_module(f"turnkeeper{name}") for name in MODULES):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    for owner in (turnkeeper.Agent, Sessions, Profiles):
        for name in public(vars(owner)):
            yield f"{owner.__name__}.{name}"
            yield from members(f"{owner.__name__}.{name}", getattr(owner, name))
    for kind in RETURNED:
        yield from members(kind.__name__, kind)
    for options in (agent.SendOptions, agent.ResumeOptions, Policy):
        yield from (f"{options.__name__}.{name}" for name in options.__optional_keys__)
    for found in pkgutil.iter_modules(tools.__path__):
        yield f"turnkeeper.tools.{found.name}"


def flags(label, parser):
    yield label
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from flags(f"{label} {name}", inner)
        elif action.dest != "help":
            yield from (f"{label} {flag}" for flag in action.option_strings)


def commands():
    for name in COMMANDS:
        parser = argparse.ArgumentParser()
        import_module(f"turnkeeper.cli.{name}").add_arguments(parser)
        yield from flags(f"$ turnkeeper {name}", parser)
    yield from (f"$ exit {code.value} {code.name}" for code in Exit)


def routes(app):
    document = app.openapi()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"{method.upper()} {path}"
            yield from (f"{method.upper()} {path} ?{each['name']}" for each in operation.get("parameters", ()))
    for name, schema in document["components"]["schemas"].items():
        yield from (f"JSON {name}.{field}" for field in schema.get("properties", ()))


def surface(made):
    return {*python_names(), *commands(), *routes(create_app(made)), *(f"Agent.{name}" for name in public(vars(made)))}


def test_the_public_names_flags_and_routes_are_the_pinned_ones(make_agent):
    pinned = set((Path(__file__).parent / "released/surface.txt").read_text().splitlines())
    made = make_agent()
    del made.script
    now = {name for name in surface(made) if name.partition("(")[0] not in UNPROMISED}
    assert not pinned - now, "released, so they must stay"
    assert not now - pinned, "new: pin them if the manual shows them, or else list them in UNPROMISED"
