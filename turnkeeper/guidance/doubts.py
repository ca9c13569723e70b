"""Single doubts, settled by the model's own confidence or by a yes-or-no question to it."""

from collections.abc import Sequence

from turnkeeper.calls.tool import Tool
from turnkeeper.exchange import ToolCall
from turnkeeper.guidance import prompts, schemas
from turnkeeper.guidance.guided_request import ask_guided
from turnkeeper.guidance.inputs import Round
from turnkeeper.guidance.plan import Plan, Proposal
from turnkeeper.repair import mend_arguments, wrapped_text
from turnkeeper.storage.entries import Entry

_LIKELY_VALUE = 0.5
_SURE = 0.8
# Below this the model meant a tool that does not exist, and the schema chose for it.
_FORCED_TOOL = 0.2
_UNTHOUGHT_TOOL = 0.03
_LIKELY_TOOL = 0.5
_MEANT_MORE = 0.15
_LIKELY_SIDE_EFFECT = 0.6
_CERTAIN = 0.95
_CLAIM_CHARS = 300
_REPORT_TURNS = 2
_CHECK_TOKENS = 16


def ended_early(plan: Plan) -> bool:
    return plan.goes_on >= _MEANT_MORE


def is_repeated_call(round_: Round, call: ToolCall, planned: Sequence[ToolCall]) -> bool:
    """A small model repeats itself. In one turn, a call is made again only after a first error or if it is meant."""
    earlier = _outcomes(round_, call, round_.open_turn)
    if earlier and earlier != ["error"]:
        return True
    return call in planned and _answer(round_, prompts.check_twice(call)) != "Yes"


def is_guess(tool: Tool, name: str, value: object, odds: float) -> bool:
    """Of a value that the conversation lacks. A flag has only two, so being likelier than not says nothing."""
    switches = tool.side_effects and isinstance(value, bool) and name not in schemas.required(tool.spec)
    return odds < (_CERTAIN if switches else _LIKELY_VALUE)


def is_unrequested(round_: Round, proposal: Proposal, plan: Plan, lacks_values: bool) -> bool:
    """A call that is not worth a question: it was declined, it is done already, or there is nothing to go on."""
    call = proposal.call
    if lacks_values:
        least = _UNTHOUGHT_TOOL if plan.asks_to_act else _LIKELY_TOOL
        return plan.kind in ("refusal", "thanks") or (proposal.chance is not None and proposal.chance < least)
    if not round_.toolset.tools[call.name].side_effects:
        if proposal.chance is None or proposal.certainty is None:
            return False
        # With no values, a look-up invents nothing, and its result is better than a reply that denies having it.
        forced = bool(call.args) and proposal.chance < _FORCED_TOOL
        return forced or (proposal.certainty < _SURE and _was_done(round_, call))
    if plan.kind == "refusal":
        return True
    if _was_done(round_, call):
        return plan.kind == "thanks" or _answer(round_, prompts.check_again(call)) != "Yes"
    # The user or a hook may have changed the call that ran, and the model may be going back to its own.
    just_ran = any(
        entry.data.get("name") == call.name and entry.data.get("status") == "ok" for entry in round_.open_turn
    )
    return just_ran and _answer(round_, prompts.check_further(call)) != "Yes"


def is_wanted(round_: Round, proposal: Proposal, plan: Plan, worked_out: Sequence[float]) -> bool:
    """A side effect needs more than to be the likeliest step, and doing it a second time needs more still."""
    call = proposal.call
    if plan.kind in ("chat", "thanks"):
        return False
    if proposal.chance is None or proposal.certainty is None:
        return not worked_out or _answer(round_, prompts.check(call)) == "Yes"
    shaky = plan.kind != "yes" and any(odds < _SURE for odds in worked_out)
    if shaky or proposal.chance < _FORCED_TOOL:
        return False
    return proposal.certainty >= (_CERTAIN if _was_done(round_, call) else _LIKELY_SIDE_EFFECT)


def is_finished(round_: Round) -> bool:
    """Asked for a plan after its results, a small model writes its last call again. This question is quicker."""
    return round_.open_turn[-1].data.get("status") == "ok" and _answer(round_, prompts.MORE_CALLS) == "No"


def is_confirmed(round_: Round) -> bool:
    """In a message that says yes and then asks something, a plan attends to the question alone."""
    before = [entry.kind for entry in round_.window if entry.turn == round_.turn - 1]
    return before == ["user", "assistant"] and _answer(round_, prompts.CONFIRMS) == "Yes"


def claims_action(round_: Round, reply: str) -> bool:
    """A long reply is taken for a piece of writing, and one that closely follows a side effect for a true report."""
    changing = {name for name, tool in round_.toolset.tools.items() if tool.side_effects}
    recent = (
        entry.data for entry in round_.window if entry.kind == "tool" and entry.turn >= round_.turn - _REPORT_TURNS
    )
    if any(result["name"] in changing and result["status"] == "ok" for result in recent):
        return False
    return 0 < len(reply) <= _CLAIM_CHARS and _answer(round_, prompts.check_claim(reply)) == "Yes"


def _answer(round_: Round, question: str) -> str:
    schema = schemas.text_schema("answer", enum=["Yes", "No"])
    reply = ask_guided(
        round_, "check", question + prompts.YES_OR_NO, schema=schema, max_tokens=_CHECK_TOKENS, stop=("}",)
    )
    return wrapped_text(reply.text, "answer").strip(" .\n")


def _was_done(round_: Round, call: ToolCall) -> bool:
    return not {"ok", "unknown"}.isdisjoint(_outcomes(round_, call, round_.window))


def _outcomes(round_: Round, call: ToolCall, entries: Sequence[Entry]) -> list[str]:
    """How this very call ended each time before."""
    tool = round_.toolset.tools[call.name]
    args = mend_arguments(call.args, tool.spec)[0]  # The history holds calls as repair left them.
    made = [each for entry in entries for each in entry.calls if each.name == call.name]
    same = {m.id for m in made if m.args == args or (not tool.fault(m.args) and tool.same_arguments(args, m.args))}
    return [entry.data["status"] for entry in entries if entry.kind == "tool" and entry.call_id in same]
