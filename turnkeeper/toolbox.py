"""The tools that an agent offers: those given, the built-in ones, those in a user's folder, and MCP servers'."""

import hashlib
import importlib
import inspect
import logging
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from types import ModuleType

from langchain_core.tools import BaseTool

from turnkeeper.calls.tool import Approval, Tool, Toolset, ToolSource, at_every_depth, tool
from turnkeeper.common.text import one_line
from turnkeeper.errors import ConfigError
from turnkeeper.exchange import ToolSpec
from turnkeeper.settings import Settings

log = logging.getLogger("turnkeeper")


class Toolbox:
    def __init__(
        self, given: Iterable[ToolSource] | None, approval: Mapping[str, Approval], settings: Settings
    ) -> None:
        found = _default_tools(settings) if given is None else _by_name(map(tool, given))
        self._own = {name: each for name, each in found.items() if each.policy.get("offered", bool)(settings)}
        if given is not None and (left_out := found.keys() - self._own.keys()):
            log.warning("Not offered with these settings: %s.", ", ".join(sorted(left_out)))
        self._rules: dict[str, Approval] = dict.fromkeys(settings.approve_tools, True) | dict(approval)
        self._remote: Callable[[], tuple[Tool, ...]] = tuple
        self._built: tuple[tuple[Tool, ...], Toolset] | None = None
        with ExitStack() as held:
            if settings.mcp_config:
                from turnkeeper.integrations.mcp_tools import McpTools

                servers = held.enter_context(closing(McpTools(settings.mcp_config, settings)))
                servers.start(self._own)
                self._remote = servers.current
            every = list(at_every_depth(self.tools))
            if unknown := self._rules.keys() - {each.name for each in every} - found.keys():
                raise ConfigError(
                    f'Approval is set for "{min(unknown)}", which is not a tool here. '
                    f"The tools are: {', '.join(self.tools) or 'none'}."
                )
            for each in every:
                each.check_policy()
            self._held = held.pop_all()

    def current(self) -> Toolset:
        """An MCP server may change its tools at any time, so a step takes them once."""
        remote, built = self._remote(), self._built
        if built is None or built[0] is not remote:
            tools = (self._own | _by_name(remote)).items()
            ruled = (tool(each, approval=self._rules[name]) if name in self._rules else each for name, each in tools)
            built = self._built = remote, Toolset.of(each.guarding([self._rules]) for each in ruled)
        return built[1]

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self.current().tools

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return self.current().specs

    @property
    def tokens(self) -> int:
        return self.current().tokens

    def close(self) -> None:
        """Release what the tools hold."""
        self._held.close()


def _default_tools(settings: Settings) -> dict[str, Tool]:
    """A tool in the user's folder replaces a built-in one of the same name."""
    found = _by_name(package_tools("turnkeeper.tools"))
    if settings.tools_dir:
        found |= _by_name(folder_tools(settings.tools_dir))
    return found


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for each in tools:
        if named.setdefault(each.name, each).source is not each.source:
            raise ConfigError(f'Two tools are named "{each.name}". Rename one, as in tool(function, name="...").')
    return named


def package_tools(package: str) -> Iterator[Tool]:
    for found in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if not found.name.startswith("_"):
            yield from _tools_of(importlib.import_module(f"{package}.{found.name}"))


def folder_tools(folder: str) -> Iterator[Tool]:
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        raise ConfigError(f"AGENT_TOOLS_DIR names {path}, which is not a folder. Create it, or unset the setting.")
    # As a package of its own, its files can import each other and hide no installed module.
    package = ModuleType(f"turnkeeper_tools_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    package.__path__ = [str(path)]
    sys.modules[package.__name__] = package
    importlib.invalidate_caches()
    for file in sorted(path.glob("[!_.]*.py")):
        name = f"{package.__name__}.{file.stem}"
        sys.modules.pop(name, None)
        try:
            module = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            cause = one_line(f"{type(error).__name__}: {error}", 200)
            raise ConfigError(f"The tool file {file} does not load ({cause}). Mend it or move it away.") from error
        yield from _tools_of(module)


def _tools_of(module: ModuleType) -> list[Tool]:
    """The tools that a file defines; where it marks none, its public functions that have a docstring."""
    values = [value for name, value in vars(module).items() if not name.startswith("_")]
    marked: list[ToolSource] = [value for value in values if isinstance(value, Tool | BaseTool)]
    own: list[ToolSource] = [
        value for value in values if inspect.isfunction(value) and value.__module__ == module.__name__
    ]
    return [tool(value) for value in marked or [function for function in own if function.__doc__]]
