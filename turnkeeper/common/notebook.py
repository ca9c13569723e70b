"""A turn's steps as plain HTML. It has no script, and takes its colours from the notebook."""

from html import escape
from typing import TYPE_CHECKING

from turnkeeper.common.text import clip, to_json

if TYPE_CHECKING:
    from turnkeeper.results import Step, Turn

_TEXT_CHARS = 2000
_CELL = "text-align:left;vertical-align:top;padding:4px 10px;border-top:1px solid #8884"
_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere"
_FACT = "white-space:nowrap;opacity:.7"


def turn_html(turn: "Turn") -> str:
    rows = [_row(step.node, _describe(step), _cost(step)) for step in turn.steps]
    rows += [_row("waiting", f"{call.name} {to_json(call.args)}\n{call.description}", "") for call in turn.pending]
    heading = f"Turn {turn.number} of session {turn.session_id}: {turn.status.value.replace('_', ' ')}"
    # The classes keep MathJax from reading text between dollar signs as markup.
    return (
        '<table class="tex2jax_ignore mathjax_ignore" style="border-collapse:collapse;table-layout:auto">'
        f'<tr><th colspan="3" style="{_CELL}">{escape(heading)}</th></tr>{"".join(rows)}</table>'
    )


def _row(node: str, text: str, cost: str) -> str:
    cells = ((node, _FACT), (clip(text, _TEXT_CHARS), _TEXT), (cost, _FACT))
    return "<tr>" + "".join(f'<td style="{_CELL};{style}">{escape(value)}</td>' for value, style in cells) + "</tr>"


def _describe(step: "Step") -> str:
    details = step.details
    lines = [step.text, details.get("error", "")]
    if step.kind == "model":
        lines.insert(0, " · ".join(filter(None, (details["model"], details.get("purpose")))))
    elif step.kind == "tool":
        lines = [f"{details['name']} {to_json(details['args'])}", f"{details['status']}: {step.text}"]
    elif step.kind == "approval":
        lines = [f"{details['call']['name']}: {details['decision']['type']}", details["decision"].get("message", "")]
    lines += [
        f"{call['name']} {call['arguments'] if step.kind == 'model' else to_json(call['args'])}"
        for call in details.get("calls", ())
    ]
    lines += [f"Repaired {fix['kind']}: {fix['before']} → {fix['after']}" for fix in details.get("repairs", ())]
    return "\n".join(filter(None, lines))


def _cost(step: "Step") -> str:
    seconds = f"{step.seconds:.2f} s" if step.kind in ("model", "tool") else ""
    if step.details.get("input_tokens"):
        return f"{step.details['input_tokens']:,} → {step.details['output_tokens']:,} tokens, {seconds}"
    return seconds
