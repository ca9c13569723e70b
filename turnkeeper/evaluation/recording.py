"""From a stored session to a scenario file, so that a turn that went wrong can become a check."""

import re
from collections.abc import Collection
from typing import Any

import yaml

from turnkeeper.agent import Agent
from turnkeeper.common.identity import DEFAULT_USER
from turnkeeper.common.images import fitted, from_bytes
from turnkeeper.errors import InvalidInput
from turnkeeper.evaluation.runner import is_judged, is_usable_reply
from turnkeeper.evaluation.scenario import (
    FILE_TOOLS,
    MAX_FILE_BYTES,
    SETTINGS,
    CannedResult,
    CannedTool,
    as_text,
    is_pattern,
)
from turnkeeper.guidance import own_instructions
from turnkeeper.memory.prompt import SUMMARY_HEADING
from turnkeeper.memory.rendering import DELETED
from turnkeeper.repair import mend_arguments
from turnkeeper.results import Call, Message, Step
from turnkeeper.settings import Settings

_HEADING = (
    "# Each turn expects the calls that the model made. Correct them, add reply_has or reply_lacks patterns,\n"
    "# then run: turnkeeper eval FILE\n"
)


def scenario_from_session(agent: Agent, session_id: str, user_id: str) -> str:
    """The text of a scenario file in which the model is sent what it was sent in the session."""
    session = agent.sessions.get(session_id, user_id=user_id)
    if not session.turns:
        raise InvalidInput(f'The session "{session_id}" has no turns. Send it a message first.')
    steps = {turn.number: turn.steps for turn in agent.sessions.trace(session_id, user_id=user_id)}
    messages: dict[int, list[Message]] = {}
    for message in session.messages:
        messages.setdefault(message.turn, []).append(message)
    spoken = {number: own for number, own in messages.items() if own[0].role == "user"}

    first = next(filter(None, map(_prompt_sent, steps.values())), None)
    prompt = first = agent.system_prompt(session_id, user_id=user_id) if first is None else first
    zone, turns = agent.now().tzinfo, []
    hidden: list[str] = []
    for number, own in spoken.items():
        said = [message for message in own if message.role == "user"]  # Later ones may have joined the turn.
        text = "\n".join(message.content for message in said)
        turn: dict[str, Any] = {"user": text, "now": own[0].at.astimezone(zone).isoformat("T", "seconds")}
        if (sent := _prompt_sent(steps[number])) not in (None, prompt):
            prompt = turn["system_prompt"] = sent
        turn |= _attachments(agent, session_id, user_id, said, steps[number])
        if not (turn["user"].strip() or turn.keys() & {"images", "files"}):  # An edit of the state emptied it.
            continue
        changes, hidden = _changes_to_hidden(steps[number], hidden)
        turns.append(turn | _expectations(own, steps[number], session_id, changes))
    withheld = [set(step.details.get("withheld", ())) for own in steps.values() for step in own if step.kind == "model"]
    never_offered = set.intersection(*withheld) if withheld else set()
    scenario = {"name": session.title or session_id} | ({} if user_id == DEFAULT_USER else {"user_id": user_id})
    file = {
        "system_prompt": first,
        "settings": _settings(agent),
        "tools": _tools(agent, [call for message in session.messages for call in message.calls], turns, never_offered),
        "scenarios": [scenario | {"turns": turns}],
    }
    text = _HEADING + yaml.dump(file, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=100)
    if len(text.encode()) > MAX_FILE_BYTES:
        raise InvalidInput(f"The scenario would be over {MAX_FILE_BYTES:,} bytes. Save a fork with fewer turns.")
    return text


def _attachments(agent: Agent, session_id: str, user_id: str, said: list[Message], steps: list[Step]) -> dict[str, Any]:
    """An image is saved at the size at which a provider gets it. A text file stays readable."""
    images = [agent.sessions.image(session_id, image.id, user_id=user_id) for each in said for image in each.images]
    # A message that was too long became its own last file, as it will again.
    cut = [tuple(step.details["files"][-1]) for step in steps if step.kind == "user" and "read_on" in step.details]
    named = [file for each in said for file in each.files if file not in cut]
    files = [agent.sessions.file(session_id, name, user_id=user_id, version=version) for name, version in named]
    parts = {
        "images": [fitted(from_bytes(data))[1] for data in images],
        "files": {file.name: file.text if file.text.encode() == file.data else file.data for file in files},
    }
    return {name: value for name, value in parts.items() if value}


def _changes_to_hidden(steps: list[Step], hidden: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The tools that `when` hid, wherever that changed: by the id of the call before, or "" at the turn's start.

    Also returns those that were hidden in the end.
    """
    changes, after = {}, ""
    for step in steps:
        if step.kind == "tool" and step.details["status"] != "invalid":
            after = step.details["call_id"]
        elif step.kind == "model" and step.details.get("withheld", []) != hidden:
            hidden = changes[after] = step.details.get("withheld", [])
    return changes, hidden


def _expectations(
    messages: list[Message], steps: list[Step], session_id: str, hidden: dict[str, list[str]]
) -> dict[str, Any]:
    asked = {step.details["call"]["id"]: step.details["call"] for step in reversed(steps) if step.kind == "approval"}
    by_hooks = {call_id: names for step in steps for call_id, names in step.details.get("hook_changes", {}).items()}
    calls = [call for message in messages for call in message.calls if is_judged(call)]
    # Whoever resumed the turn may have given another limit, which did not undo the rounds before.
    limit = next((step.details["max_rounds"] for step in reversed(steps) if step.details.get("max_rounds")), 0)

    def hidden_after(call_id: str) -> dict[str, Any]:
        return {"hidden_tools": hidden[call_id]} if call_id in hidden else {}

    answered = messages[-1].role == "assistant" and not messages[-1].calls
    recalled = [each for step in steps for each in step.details.get("recalled", ())]
    parts = {
        "recalled": [each["text"] for each in recalled if each["session_id"] != session_id and each["text"] != DELETED],
        "max_rounds": limit and max(limit, sum(bool(message.calls) for message in messages)),
        "calls": [_expected(call, asked.get(call.id), by_hooks.get(call.id)) | hidden_after(call.id) for call in calls],
        "unfinished": not answered,
        "stopped": messages[-1].stopped and messages[-1].content,
        "any_reply": answered and not is_usable_reply(messages[-1].content),
    }
    return hidden_after("") | {name: value for name, value in parts.items() if value}


def _expected(call: Call, asked: dict[str, Any] | None, set_by_hooks: list[str] | None) -> dict[str, Any]:
    """`asked` is the call as the user was first shown it."""
    name, args = (asked["name"], asked["args"]) if asked else (call.name, call.args)
    own = {key: _escaped_if_pattern(value) for key, value in args.items() if key not in (set_by_hooks or ())}
    entry: dict[str, Any] = {"name": name, "args": own} | ({} if set_by_hooks is None else {"after_hooks": args})
    if (name, args) != (call.name, call.args):
        entry["edited"] = {"name": call.name, "args": call.args}
    if call.status == "pending":
        return entry
    return entry | {"result": call.result} | ({} if call.status == "ok" else {"status": call.status})


def _escaped_if_pattern(value: Any) -> Any:
    return {"matches": f"^{re.escape(as_text(value))}$"} if is_pattern(value) else value


def _tools(
    agent: Agent, calls: list[Call], turns: list[dict[str, Any]], never_offered: Collection[str]
) -> list[dict[str, Any]]:
    """The agent's tools, and a bare entry for each tool that the session called and the agent no longer has."""
    own = {name: each for name, each in agent.tools.items() if name not in never_offered}
    canned = {name: CannedTool.describing(each) for name, each in own.items()}
    for call in calls:
        # What the schema refuses is refused again in the replay. What the tool's validators refuse is not.
        if call.status == "invalid" and call.name in own and not mend_arguments(call.args, own[call.name].spec)[2]:
            refusal = CannedResult.model_construct(when=call.args, result=call.result, status="invalid")
            canned[call.name].results.append(refusal)
    for expected in (call for turn in turns for call in turn.get("calls", ())):
        for name in (expected["name"], expected.get("edited", expected)["name"]):
            if name not in FILE_TOOLS:
                canned.setdefault(name, CannedTool.model_construct(name=name))
    return [each.model_dump(exclude_defaults=True) for each in canned.values()]


def _settings(agent: Agent) -> dict[str, Any]:
    own, usual = vars(agent.settings), vars(Settings())
    own = own | {"timezone": getattr(agent.now().tzinfo, "key", None)}
    return {name: own[name] for name in SETTINGS if own[name] != usual[name]}


def _prompt_sent(steps: list[Step]) -> str | None:
    """A system prompt from a function, or from `send(system_prompt=)`, is stored only in the trace."""
    for step in steps:
        if step.kind == "model" and step.node in ("model", "guide"):
            first = step.details["request"]["messages"][0]
            sent = str(first["content"]).partition(SUMMARY_HEADING)[0] if first["role"] == "system" else ""
            return own_instructions(sent) if step.node == "guide" or step.details.get("purpose") else sent
    return None


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        """Each call must be editable alone."""
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Outside double quotes, PyYAML reads these line breaks back as others."""
        style = '"' if re.search("[\x85\u2028\u2029]", text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
