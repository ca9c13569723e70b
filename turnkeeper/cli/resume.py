"""`turnkeeper resume`."""

import argparse
from typing import TYPE_CHECKING, Any

from turnkeeper.cli.ask import add_output_options, take_turn
from turnkeeper.cli.options import add_options, add_session_argument, full_id, open_agent, turn_options
from turnkeeper.cli.printing import UsageError
from turnkeeper.cli.streams import edit_of, parse_json
from turnkeeper.errors import InvalidDecision
from turnkeeper.results import Pending

if TYPE_CHECKING:
    from turnkeeper.agent import ResumeOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_session_argument(parser, "the session to go on with")
    one = parser.add_argument_group(
        "decision (none: finish the turn, or show what waits)"
    ).add_mutually_exclusive_group()
    one.add_argument("--approve", action="store_true", help="run every waiting call")
    one.add_argument("--reject", nargs="?", const="", metavar="REASON", help="run none of them")
    one.add_argument("--withdraw", action="store_true", help="take back your calls that wait for an approver")
    one.add_argument("--edit", metavar="JSON", help="run the one waiting call with these arguments")
    one.add_argument("--decisions", metavar="JSON", help="a list with one decision for each waiting call")
    one.add_argument("--answer", metavar="TEXT", help="answer a tool's question")
    one.add_argument("--answer-json", metavar="JSON", help="answer it with a value other than text")
    parser.add_argument("--by", metavar="NAME", help="decide as this approver, and not as the session's user")
    add_output_options(parser)
    add_options(parser, "user", "model", "db", "agent")


def run(args: argparse.Namespace) -> int:
    session_id = args.id or args.session
    if not session_id:
        raise UsageError('Name the session first, as in turnkeeper resume ID --approve. "sessions list" shows the ids.')
    with open_agent(args) as agent:
        session_id = full_id(agent.sessions, session_id, args.user, generated_only=True)
        pending = agent.sessions.get(session_id, user_id=args.user, last=0).pending
        # The user and an approver each decide their own calls.
        pending = [call for call in pending if bool(call.approver) == bool(args.by or args.withdraw)] or pending
        decisions = _decisions(args, pending)
        if args.by and decisions:
            decisions = [each | {"by": args.by} if isinstance(each, dict) else each for each in decisions]
        options: ResumeOptions = {**turn_options(args), "decisions": decisions, "answer": args.answer}
        if args.answer_json is not None:
            options["answer"] = parse_json(args.answer_json, "--answer-json")
        elif args.answer is None:
            del options["answer"]  # None would be an answer.
        return take_turn(
            agent,
            args,
            session_id,
            lambda: agent.resume(session_id, **options),
            lambda: agent.stream_resume(session_id, **options),
        )


def _decisions(args: argparse.Namespace, pending: list[Pending]) -> list[dict[str, Any]] | None:
    if args.decisions is not None:
        given = parse_json(args.decisions, "--decisions")
        listed = given.get("decisions") if isinstance(given, dict) else given
        if not isinstance(listed, list):
            raise InvalidDecision('--decisions is not a list. Give one such as [{"type": "approve"}].')
        return listed
    if not (args.approve or args.withdraw) and args.reject is None and args.edit is None:
        return None
    if any(call.reason == "question" for call in pending):
        raise InvalidDecision(f"{pending[0].name} waits for an answer, not a decision. Use --answer TEXT.")
    if args.edit is not None and pending:
        if len(pending) > 1:
            raise InvalidDecision(f"{len(pending)} calls are waiting, and --edit changes one. Use --decisions.")
        decision = edit_of(pending[0], args.edit, "--edit")
    elif args.withdraw:
        decision = {"type": "withdraw"}
    else:
        decision = {"type": "approve"} if args.approve else {"type": "reject", "message": args.reject or None}
    return [decision | {"call_id": call.id, "by_position": True} for call in pending]
