"""Whether a proposed call may go ahead."""

import re
from collections.abc import Sequence
from typing import Any

from turnkeeper.common.text import to_json
from turnkeeper.common.words import words
from turnkeeper.exchange import ToolCall
from turnkeeper.guidance import prompts, schemas
from turnkeeper.guidance.guided_request import ask_guided
from turnkeeper.guidance.plan import Plan, Proposal
from turnkeeper.repair import mend_arguments, wrapped_text
from turnkeeper.runtime.prompting import renderer
from turnkeeper.runtime.run import Run
from turnkeeper.storage.entries import Entry

_LIKELY_VALUE = 0.5
_LIKELY_TOOL = 0.5
_LIKELY_SIDE_EFFECT = 0.6
_LIKELY_REPEAT = 0.95
_COMPOSED_WORDS = 12
_CHECK_TOKENS = 16


def is_stutter(run: Run, call: ToolCall, planned: Sequence[ToolCall]) -> bool:
    """A small model repeats itself. In one turn, a call is made again only after a first error or if it is meant."""
    earlier = _outcomes(run, call, run.open_turn)
    if earlier and earlier != ["error"]:
        return True
    return call in planned and _answer(run, prompts.check_twice(call)) != "Yes"


def guessed_values(run: Run, proposal: Proposal) -> list[str]:
    """A value that the conversation lacks is a guess if the model was unsure of it. Else it was worked out."""
    return [name for name in _unsaid(run, proposal.call) if proposal.values.get(name, 1) < _LIKELY_VALUE]


def is_idle(run: Run, proposal: Proposal, plan: Plan, lacks_values: bool) -> bool:
    """A call that is not worth a question: it was declined, it is done already, or there is nothing to go on."""
    call = proposal.call
    if lacks_values:
        unlikely = proposal.chance is not None and proposal.chance < _LIKELY_TOOL
        return plan.kind in ("no", "thanks") or (unlikely and not plan.asks_to_act)
    if not run.toolset.tools[call.name].side_effects:
        return False
    if plan.kind == "no":
        return True
    if _was_done(run, call):
        return plan.kind == "thanks" or _answer(run, prompts.check_again(call)) != "Yes"
    # The user or a hook may have changed the call that ran, and the model may be going back to its own.
    just_ran = any(entry.data.get("name") == call.name and entry.data.get("status") == "ok" for entry in run.open_turn)
    return just_ran and _answer(run, prompts.check_further(call)) != "Yes"


def is_wanted(run: Run, proposal: Proposal, plan: Plan) -> bool:
    """A side effect needs more than to be the likeliest step, and doing it a second time needs more still."""
    call = proposal.call
    if plan.kind in ("remark", "thanks"):
        return False
    if proposal.certainty is not None:
        return proposal.certainty >= (_LIKELY_REPEAT if _was_done(run, call) else _LIKELY_SIDE_EFFECT)
    return not _unsaid(run, call) or _answer(run, prompts.check(call)) == "Yes"


def is_finished(run: Run) -> bool:
    """Asked for a plan after its results, a small model writes its last call again. This question is quicker."""
    return run.open_turn[-1].data.get("status") == "ok" and _answer(run, prompts.MORE_CALLS) == "No"


def _answer(run: Run, question: str) -> str:
    schema = schemas.text_schema("answer", enum=["Yes", "No"])
    reply = ask_guided(run, "check", question + prompts.YES_OR_NO, schema=schema, max_tokens=_CHECK_TOKENS)
    return wrapped_text(reply.text, "answer").strip(" .\n")


def _was_done(run: Run, call: ToolCall) -> bool:
    return not {"ok", "unknown"}.isdisjoint(_outcomes(run, call, run.window))


def _outcomes(run: Run, call: ToolCall, entries: Sequence[Entry]) -> list[str]:
    """How this very call ended each time before."""
    tool = run.toolset.tools[call.name]
    args = mend_arguments(call.args, tool.spec)[0]  # The history holds calls as repair left them.
    made = [each for entry in entries for each in entry.calls if each.name == call.name]
    same = {m.id for m in made if m.args == args or (not tool.fault(m.args) and tool.same_arguments(args, m.args))}
    return [entry.data["status"] for entry in entries if entry.kind == "tool" and entry.call_id in same]


def _unsaid(run: Run, call: ToolCall) -> list[str]:
    records = (piece if isinstance(piece, str) else piece.text for piece in renderer(run).records(run.open_turn[0]))
    arguments = (to_json(made.args) for entry in run.window for made in entry.calls)
    text = "\n".join([run.instructions, run.summary, *records, *(entry.text for entry in run.window), *arguments])
    said = set(words(text))
    return [name for name, value in call.args.items() if not _is_said(value, text, said)]


def _is_said(value: Any, text: str, said: set[str]) -> bool:
    """A number or an id must be there whole, and of other text half the words. Long text is the model's to compose."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return not isinstance(value, bool)
    written = f"{value:f}".rstrip("0").removesuffix(".") if isinstance(value, float) else str(value)
    parts = words(written)
    if not parts or (re.search(r"\d", written) and not re.search(r"\s", written)):
        ungrouped = re.sub(r"(?<=\d),(?=\d{3})", "", text)
        return bool(written and re.search(rf"(?<!\d){re.escape(written)}(?!\d)", ungrouped, re.IGNORECASE))
    return len(parts) > _COMPOSED_WORDS or 2 * sum(part in said for part in parts) >= len(parts)
