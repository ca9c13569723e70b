"""From a stored session to a scenario file, so that a turn that went wrong can become a check."""

from typing import Any

import yaml

from turnkeeper.agent import Agent
from turnkeeper.errors import InvalidInput
from turnkeeper.results import Call

_HEADING = (
    "# Each turn expects the calls that ran. Correct them, add reply_has or reply_lacks patterns,\n"
    "# then run: turnkeeper eval FILE\n"
)


def scenario_from_session(agent: Agent, session_id: str, user_id: str) -> str:
    """The text of a scenario file that replays the session, with its tools' results canned."""
    session = agent.sessions.get(session_id, user_id=user_id)
    results = {message.call_id: message.content for message in session.messages if message.role == "tool"}
    turns: list[dict[str, Any]] = []
    ran: list[Call] = []
    for message in session.messages:
        if message.role == "user":
            turns.append({"user": message.content})
        for call in message.calls:
            if turns and call.status in ("ok", "error"):
                turns[-1].setdefault("calls", []).append({"name": call.name, "args": call.args})
                ran.append(call)
    if not turns:
        raise InvalidInput(f'The session "{session_id}" has no turns. Send it a message first.')
    tools: dict[str, dict[str, Any]] = {
        name: {
            "name": name,
            "description": each.spec.description,
            "parameters": each.spec.parameters,
            "side_effects": each.side_effects,
        }
        for name, each in agent.setup.toolbox.tools.items()
    }
    for call in ran:
        entry = tools.setdefault(call.name, {"name": call.name, "description": ""})
        entry.setdefault("results", []).append({"when": call.args, "result": results.get(call.id, "")})
    prompt = agent.setup.system_prompt
    file = {
        "now": session.messages[0].at.isoformat(),
        **({"system_prompt": prompt} if isinstance(prompt, str) else {}),
        "tools": list(tools.values()),
        "scenarios": [{"name": session.title or session_id, "turns": turns}],
    }
    return _HEADING + yaml.dump(file, Dumper=_NoAliases, allow_unicode=True, sort_keys=False, width=100)


class _NoAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        """An expected call must be editable without changing the canned result."""
        return True
