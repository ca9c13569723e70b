"""Create, list and revoke the server's API keys."""

import argparse
import sys
from datetime import datetime

from turnkeeper.cli.options import add_options, open_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    create = actions.add_parser("create", help="print a new key, which cannot be shown again")
    owner = create.add_mutually_exclusive_group(required=True)
    owner.add_argument("-u", "--user", metavar="ID", help="a key that acts only as this user")
    owner.add_argument("--backend", action="store_true", help="a key that may act as any user")
    create.add_argument("--label", default="", metavar="TEXT", help="a note to tell keys apart")
    create.add_argument(
        "--role", action="append", default=[], metavar="NAME", help="may decide this approver's calls; can be repeated"
    )
    listing = actions.add_parser("list", help="show each key's id, date, owner and label")
    revoke = actions.add_parser("revoke", help="stop a key from working, at once")
    revoke.add_argument("id", help='as "keys list" shows it')
    for action in (create, listing, revoke):
        add_options(action, "db", "agent")


def run(args: argparse.Namespace) -> int:
    with open_data(args) as data:
        keys = data.keys
        if args.action == "create":
            key, secret = keys.create(args.user, args.label, args.role)
            print(secret)
            print(f"Created key {key.id} for {_owner(key.user_id)}. It cannot be shown again.", file=sys.stderr)
        elif args.action == "revoke":
            keys.revoke(args.id)
            print(f"Revoked key {args.id}.")
        elif listed := keys.all():
            for key in listed:
                day = datetime.fromtimestamp(key.created_at).date()
                roles = f" ({', '.join(key.roles)})" if key.roles else ""
                print(f"{key.id}  {day}  {_owner(key.user_id)}{roles}  {key.label}".rstrip())
        else:
            print('There are no keys. "turnkeeper keys create --user ID" makes one.', file=sys.stderr)
    return 0


def _owner(user_id: str | None) -> str:
    return "a back end" if user_id is None else f"user {user_id}"
