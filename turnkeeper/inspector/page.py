"""A trace as one HTML file, drawn by the same modules as the served inspector."""

import base64
import hashlib
import json
import posixpath
import re
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnkeeper.inspector.stats import turn_stats
from turnkeeper.results import TurnTrace

if TYPE_CHECKING:
    from turnkeeper.sessions import Sessions

STATIC = Path(__file__).with_name("static")

_ENTRY = "saved.js"
_STYLES = ("base.css", "timeline.css", "chart.css", "saved.css")
_IMPORT = re.compile(r"""^((?:import |\} ).*?from )["'](\.[^"']+)["']""", re.MULTILINE)


def trace_html(sessions: "Sessions", session_id: str, user_id: str, turn: int | None = None) -> str:
    """The timeline of one turn, or of them all. The file needs no server and is allowed no request."""
    session = sessions.get(session_id, user_id=user_id, last=1)
    data = {
        "session": {"id": session.id, "title": session.title, "turns": session.turns, "status": session.status},
        "turns": [_turn_values(trace) for trace in sessions.trace(session_id, user_id=user_id, turn=turn)],
        "points": turn_stats(sessions, session_id, user_id) if turn is None else [],
    }
    imports = json.dumps({"imports": _modules(_ENTRY)})
    start = f'import "{_ENTRY}";'
    styles = "".join((STATIC / name).read_text("utf-8") for name in _STYLES)
    policy = f"default-src 'none'; script-src data: {_digest(imports)} {_digest(start)}; style-src {_digest(styles)}"
    # With no "<" in it, no text can end the script element.
    values = json.dumps(data, ensure_ascii=False).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{escape(session.title)} · Turnkeeper</title>
<style>{styles}</style>
<body>
<div id="app"></div>
<script type="application/json" id="trace">{values}</script>
<script type="importmap">{imports}</script>
<script type="module">{start}</script>
</html>
"""


def _turn_values(trace: TurnTrace) -> dict[str, Any]:
    return {"number": trace.number, "steps": [vars(step) | {"at": step.at.isoformat()} for step in trace.steps]}


def _modules(entry: str) -> dict[str, str]:
    """`entry` and all that it imports, as data URLs by name. Those have no folder, so imports go by name too."""
    urls, due = {}, [entry]

    def by_name(match: re.Match[str]) -> str:
        due.append(posixpath.normpath(posixpath.join(posixpath.dirname(name), match[2])))
        return f'{match[1]}"{due[-1]}"'

    while due:
        if (name := due.pop()) not in urls:
            source = _IMPORT.sub(by_name, (STATIC / name).read_text("utf-8"))
            urls[name] = "data:text/javascript;base64," + base64.b64encode(source.encode()).decode()
    return urls


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
