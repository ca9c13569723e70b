"""Serve the agent over HTTP, with the inspector."""

import argparse
import sys

from turnkeeper.cli.options import add_options, open_agent
from turnkeeper.errors import ConfigError

_LIMITS = {
    "max_body_bytes": "the largest request body",
    "max_load_bytes": "the largest session to load",
    "max_image_bytes": "the most that a request's images may take, as base64",
    "max_nesting": "the deepest JSON",
    "requests_per_minute": "for each caller",
    "max_turns": "turns in flight",
    "max_caller_turns": "turns in flight for each caller",
    "shutdown_seconds": "how long running turns get to finish",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", nargs="?", metavar="MODULE:NAME", help="your own Agent; the same as --agent")
    parser.add_argument("--host", default="127.0.0.1", help="any but a loopback address needs API keys")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="8000 unless given; 0 picks a free one")
    parser.add_argument("--require-key", action="store_true", help="on loopback too, as is needed behind a proxy")
    parser.add_argument("--allow-origin", action="append", metavar="URL", help="let this site's pages call the service")
    parser.add_argument("--no-inspector", action="store_true", help="serve only the API")
    parser.add_argument(
        "--grant", action="append", default=[], metavar="ACTION", help="let users' keys inspect, load or instruct too"
    )
    parser.add_argument("--chat-only", action="store_true", help="hold back ends to a user's actions too")
    parser.add_argument("--quiet", action="store_true", help="log no line for each request")
    add_options(parser, "model", "db", "agent")
    limits = parser.add_argument_group("limits", "Each can also be set as AGENT_<NAME>. See docs/serving.md.")
    for name, meaning in _LIMITS.items():
        limits.add_argument(f"--{name.replace('_', '-')}", type=int, metavar="N", help=meaning)


def run(args: argparse.Namespace) -> int:
    from turnkeeper.integrations.telemetry import export_from_environment
    from turnkeeper.server import access, create_app, listening

    args.agent = args.spec or args.agent
    if args.agent and args.model:
        raise ConfigError("--model cannot change the model of your own agent. Leave it out, or set model= there.")
    family, address = listening.resolve(args.host, args.port)
    require_key = args.require_key or not access.is_loopback(address)
    with open_agent(args) as agent:
        app = create_app(
            agent,
            require_key=require_key,
            allow_origins=args.allow_origin,
            grant=args.grant,
            chat_only=args.chat_only,
            inspector=not args.no_inspector,
            **{name: getattr(args, name) for name in _LIMITS},
        )
        if require_key and not app.state.service.access.has_keys():
            raise ConfigError(
                f"{'--require-key' if args.require_key else f'Serving on {args.host}'} needs an API key, and there is "
                'none. Run "turnkeeper keys create --user ID", or set AGENT_API_KEYS.'
            )
        export_from_environment(agent.settings)
        with listening.listen(family, address, args.port) as listener:
            url = f"http://{f'[{address}]' if ':' in address else address}:{listener.getsockname()[1]}"
            print(f"Serving at {url}{' (API key required)' if require_key else ''}. Ctrl+C stops.", file=sys.stderr)
            listening.serve(app, listener, access_log=not args.quiet)
    return 0
