"""`turnkeeper chat`."""

import argparse

from turnkeeper.cli.options import add_options, add_session_choice, chosen_session, open_agent


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_session_choice(parser)
    add_options(parser, "user", "model", "db", "agent")


def run(args: argparse.Namespace) -> int:
    from turnkeeper.cli.chat_loop import Conversation

    with open_agent(args) as agent:
        return Conversation(agent, args, chosen_session(args, agent.sessions)).hold()
