"""`turnkeeper tools`."""

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from turnkeeper.cli.options import add_options, open_agent
from turnkeeper.cli.printing import as_json, columns

if TYPE_CHECKING:
    from turnkeeper.agent import Agent


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print each tool's schema and policy as JSON")
    add_options(parser, "db", "agent")


def run(args: argparse.Namespace) -> int:
    with open_agent(args) as agent:
        print(as_json(_described(agent)) if args.json else tool_table(agent))
    return 0


def tool_table(agent: "Agent") -> str:
    rows = [(tool["name"], tool["approval"], tool["description"]) for tool in _described(agent)]
    return columns([("TOOL", "APPROVAL", "DESCRIPTION"), *rows]) if rows else "No tools are offered."


def _described(agent: "Agent") -> list[dict[str, Any]]:
    return [
        {
            **asdict(tool.spec),
            "approval": "by rule" if callable(rule := tool.policy.get("approval")) else "yes" if rule else "no",
            "idempotent": tool.idempotent,
        }
        for tool in agent.tools.values()
    ]
