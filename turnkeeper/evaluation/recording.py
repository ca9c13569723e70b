"""From a stored session to a scenario file, so that a turn that went wrong can become a check."""

import re
from typing import Any

import yaml

from turnkeeper.agent import Agent
from turnkeeper.common.identity import DEFAULT_USER
from turnkeeper.errors import InvalidInput
from turnkeeper.evaluation.runner import is_judged, is_usable_reply
from turnkeeper.evaluation.scenario import MAX_FILE_BYTES, SETTINGS, CannedResult, CannedTool, as_text, is_pattern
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
    spoken = {number: own for number, own in messages.items() if own[0].role == "user" and own[0].content.strip()}

    first = next(filter(None, map(_prompt_sent, steps.values())), None)
    prompt = first = agent.system_prompt(session_id, user_id=user_id) if first is None else first
    zone, turns = agent.now().tzinfo, []
    for number, own in spoken.items():
        turn: dict[str, Any] = {"user": own[0].content, "now": own[0].at.astimezone(zone).isoformat("T", "seconds")}
        if (sent := _prompt_sent(steps[number])) not in (None, prompt):
            prompt = turn["system_prompt"] = sent
        turns.append(turn | _expectations(own, steps[number], session_id))
    scenario = {"name": session.title or session_id} | ({} if user_id == DEFAULT_USER else {"user_id": user_id})
    file = {
        "system_prompt": first,
        "settings": _settings(agent),
        "tools": _tools(agent, [call for message in session.messages for call in message.calls], turns),
        "scenarios": [scenario | {"turns": turns}],
    }
    text = _HEADING + yaml.dump(file, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=100)
    if len(text.encode()) > MAX_FILE_BYTES:
        raise InvalidInput(f"The scenario would be over {MAX_FILE_BYTES:,} bytes. Save a fork with fewer turns.")
    return text


def _expectations(messages: list[Message], steps: list[Step], session_id: str) -> dict[str, Any]:
    asked = {step.details["call"]["id"]: step.details["call"] for step in reversed(steps) if step.kind == "approval"}
    calls = [call for message in messages for call in message.calls if is_judged(call)]
    answered = messages[-1].role == "assistant" and not messages[-1].calls
    recalled = [each for step in steps for each in step.details.get("recalled", ())]
    parts = {
        "recalled": [each["text"] for each in recalled if each["session_id"] != session_id and each["text"] != DELETED],
        "calls": [_expected(call, asked.get(call.id)) for call in calls],
        "unfinished": not answered,
        "any_reply": answered and not is_usable_reply(messages[-1].content),
    }
    return {name: value for name, value in parts.items() if value}


def _expected(call: Call, asked: dict[str, Any] | None) -> dict[str, Any]:
    """`asked` is the call as the user was first shown it."""
    name, args = (asked["name"], asked["args"]) if asked else (call.name, call.args)
    entry: dict[str, Any] = {"name": name, "args": {key: _escaped_if_pattern(value) for key, value in args.items()}}
    if (name, args) != (call.name, call.args):
        entry["edited"] = {"name": call.name, "args": call.args}
    if call.status == "pending":
        return entry
    return entry | {"result": call.result} | ({} if call.status == "ok" else {"status": call.status})


def _escaped_if_pattern(value: Any) -> Any:
    return {"matches": f"^{re.escape(as_text(value))}$"} if is_pattern(value) else value


def _tools(agent: Agent, calls: list[Call], turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The agent's tools, and a bare entry for each tool that the session called and the agent no longer has."""
    own = agent.tools
    canned = {name: CannedTool.describing(each) for name, each in own.items()}
    for call in calls:
        # What the schema refuses is refused again in the replay. What the tool's validators refuse is not.
        if call.status == "invalid" and call.name in own and not mend_arguments(call.args, own[call.name].spec)[2]:
            refusal = CannedResult.model_construct(when=call.args, result=call.result, status="invalid")
            canned[call.name].results.append(refusal)
    for expected in (call for turn in turns for call in turn.get("calls", ())):
        for name in (expected["name"], expected.get("edited", expected)["name"]):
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
            return own_instructions(sent) if step.details.get("purpose") in ("plan", "check", "reply") else sent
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
