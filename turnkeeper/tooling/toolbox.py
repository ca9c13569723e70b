"""The tools that an agent offers."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing

from turnkeeper.errors import ConfigError
from turnkeeper.memory.tokens import tool_tokens
from turnkeeper.settings import Settings
from turnkeeper.tooling.discovery import folder_tools, package_tools
from turnkeeper.tooling.tool import Approval, Tool, ToolSource, tool


class Toolbox:
    def __init__(
        self, given: Iterable[ToolSource] | None, approval: Mapping[str, Approval], settings: Settings
    ) -> None:
        self.tools = _default_tools(settings) if given is None else _by_name(map(tool, given))
        with ExitStack() as held:
            if settings.mcp_config:
                from turnkeeper.integrations.mcp_tools import McpTools

                servers = held.enter_context(closing(McpTools(settings.mcp_config, settings)))
                self.tools |= _by_name(servers.start(self.tools))
            self._set_approval(dict.fromkeys(settings.approve_tools, True) | dict(approval))
            self.specs = tuple(each.spec for each in self.tools.values())
            self.tokens = tool_tokens(self.specs)
            self._held = held.pop_all()

    def close(self) -> None:
        """Release what the tools hold."""
        self._held.close()

    def _set_approval(self, rules: Mapping[str, Approval]) -> None:
        for name, rule in rules.items():
            if name not in self.tools:
                raise ConfigError(
                    f'Approval is set for "{name}", which is not a tool here. '
                    f"The tools are: {', '.join(self.tools) or 'none'}."
                )
            self.tools[name] = tool(self.tools[name], approval=rule)


def _default_tools(settings: Settings) -> dict[str, Tool]:
    """A tool in the user's folder replaces a built-in one of the same name."""
    found = _by_name(package_tools("turnkeeper.tools"))
    if settings.tools_dir:
        found |= _by_name(folder_tools(settings.tools_dir))
    return {name: each for name, each in found.items() if each.policy.get("offered", bool)(settings)}


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for each in tools:
        if named.setdefault(each.name, each).source is not each.source:
            raise ConfigError(f'Two tools are named "{each.name}". Rename one, as in tool(function, name="...").')
    return named
