"""`turnkeeper trace`. Whatever a user, model or tool wrote is printed behind a bar, so it cannot pass for a step."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from turnkeeper.cli.options import add_options, add_session_argument, add_turn_choice, named_or_latest, open_sessions
from turnkeeper.cli.printing import (
    UsageError,
    as_json,
    call_text,
    counted,
    image_text,
    line,
    local_time,
    tokens_and_cost,
)
from turnkeeper.cli.screen import Screen
from turnkeeper.cli.streams import write_text
from turnkeeper.results import Step, TurnTrace, Usage

_Part = tuple[str, str]
"""A label, and the text under it."""
_COLOURS = {"user": "cyan", "model": "magenta", "assistant": "green", "tool": "blue", "approval": "yellow"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_session_argument(parser)
    add_turn_choice(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--brief", action="store_true", help="one line a step")
    form.add_argument("--json", action="store_true", help="print the steps as JSON")
    form.add_argument("--html", metavar="FILE", help="write the inspector's view as one file")
    add_options(parser, "user", "db", "agent")


def run(args: argparse.Namespace) -> int:
    if args.html and args.last is not None:
        raise UsageError("--html writes the whole session, or one --turn. Leave out --last.")
    with open_sessions(args) as sessions:
        session_id = named_or_latest(args, sessions)
        if args.html:
            from turnkeeper.inspector import trace_html

            write_text(args.html, trace_html(sessions, session_id, args.user, args.turn))
            return 0
        turns = sessions.trace(session_id, user_id=args.user, turn=args.turn, last=args.last)
    if args.json:
        print(as_json(turns))
    else:
        show_trace(Screen(), turns, brief=args.brief)
    return 0


def show_trace(screen: Screen, turns: Sequence[TurnTrace], *, brief: bool) -> None:
    for turn in turns:
        usage, seconds = turn.usage, sum(step.seconds for step in turn.steps)
        screen.show(
            f"Turn {turn.number} · {local_time(turn.steps[0].at)} · {counted(usage.requests, 'request')} · "
            f"{tokens_and_cost(usage)} · {seconds:.2f}s",
            "bold",
        )
        _show_steps(screen, turn.steps, brief, "  ")
        if turn is not turns[-1]:
            screen.show("")


def _show_steps(screen: Screen, steps: Iterable[Step], brief: bool, indent: str) -> None:
    offered = None
    for step in steps:
        heading, colour = f"{step.kind:<9} {line(_facts(step))}".rstrip(), _COLOURS.get(step.kind, "")
        if brief:
            room = screen.console.width - len(indent) - len(heading) - 2
            text = line(step.text, room) if room > 10 and step.kind != "model" else ""
            screen.show(f"{indent}{heading:<9} {text}".rstrip(), colour)
        else:
            screen.show(f"\n{indent}{heading}", f"bold {colour}")
            for label, text in _parts(step, offered):
                if label:
                    screen.show(f"{indent}  {line(label)}", "dim")
                if text:
                    screen.show(f"{indent}  │ " + text.replace("\n", f"\n{indent}  │ "))
        if step.kind == "model":
            offered = step.details["request"]["tools"] or offered
        elif step.kind == "note" and "steps" in step.details:  # A sub-agent's, or those of a try that was replaced.
            _show_steps(screen, (Step(**nested) for nested in step.details["steps"]), brief, indent + "    ")


def _facts(step: Step) -> str:
    details, facts = step.details, []
    if step.kind == "model":
        usage = Usage.of_request(details["input_tokens"], details["output_tokens"], details.get("extra", {}))
        tokens = tokens_and_cost(usage)
        finish = details["finish_reason"] not in ("stop", "tool_calls") and f"finish: {details['finish_reason']}"
        facts = [details["model"], details.get("purpose"), tokens, finish, "error" in details and "failed"]
    elif step.kind == "tool":
        facts = [details["name"], details["status"], "attempts" in details and f"{details['attempts']} attempts"]
    elif step.kind == "assistant":
        names = ", ".join(call["name"] for call in details.get("calls", ()))
        facts = [names and f"calls {names}", details.get("status")]
    elif step.kind == "approval":
        by = details["decision"].get("by")
        facts = [details["call"]["name"], details["decision"]["type"], by and f"by {by}"]
    elif step.kind == "summary" and details["through"]:
        facts = [f"through turn {details['through']}"]
    if repairs := details.get("repairs"):
        facts.append(counted(len(repairs), "repair"))
    if step.kind in ("model", "tool"):
        facts.append(f"{step.seconds:.2f}s")
    return " · ".join(fact for fact in facts if fact)


def _parts(step: Step, offered: object) -> Iterator[_Part]:
    details = step.details
    if step.kind == "model":
        sent = {name: details[name] for name in ("parameters", "adjustments") if name in details}
        yield from _request(details["request"] | sent, offered)
        for name in ("reasoning", "parse_error", "error", "extra"):
            if value := details.get(name):
                yield f"← {name.replace('_', ' ')}", value if isinstance(value, str) else as_json(value, None)
        if step.text:
            yield "← text", step.text
        for call in details["calls"]:
            yield f"← call {call['name']} {call['id']}", call["arguments"]
    elif step.kind == "tool":
        yield "arguments", as_json(details["args"], None)
        yield "result" + (f" (the model saw {details['cap']:,} characters)" if "cap" in details else ""), step.text
    elif step.kind == "approval":
        yield details["call"]["description"], call_text(details["call"]["name"], details["call"]["args"])
        yield "decision", as_json(details["decision"], None)
    elif step.kind == "summary" and details["before"]:
        yield from (("before", details["before"]), ("after", step.text))
    else:
        yield "", step.text
    yield from (("", image_text(image)) for image in details.get("images", ()))
    if step.kind == "assistant":
        yield from (("", call_text(call["name"], call["args"])) for call in details.get("calls", ()))
    if step.kind == "user":
        yield from ((f"recalled: {found['label']}", found["text"]) for found in details.get("recalled", ()))
    for repair in details.get("repairs", ()):
        yield f"repair ({repair['kind']}): raw", repair["before"]
        yield "mended", repair["after"]


def _request(request: dict[str, Any], offered: object) -> Iterator[_Part]:
    if tools := request["tools"]:
        if tools == offered:
            yield "→ the same tools", ""
        else:
            yield "→ tools", "\n".join(as_json(tool, None) for tool in tools)
    for message in request["messages"]:
        calls = [
            f"call {call['id']}: {call['function']['name']} {call['function']['arguments']}"
            for call in message.get("tool_calls", ())
        ]
        if "reasoning_content" in message:
            yield "→ reasoning", message["reasoning_content"]
        label = f"→ {message['role']} {message.get('tool_call_id', '')}"
        images = map(image_text, message.get("images", ()))
        yield label, "\n".join(filter(None, (*images, message["content"], *calls)))
    for name, value in request.items():
        if name not in ("messages", "tools"):
            yield f"→ {name}", as_json(value, None)
