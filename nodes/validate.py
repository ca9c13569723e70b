"""Turn the raw reply into an answer, valid calls, or feedback. Repair comes before approval."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from turnkeeper.calls.hooks import Screened
from turnkeeper.calls.planning import ALREADY_DECLINED
from turnkeeper.common.environment import redact
from turnkeeper.exchange import RawReply, ToolCall
from turnkeeper.memory.rendering import model_data
from turnkeeper.nodes.shared.joining import check_inbox
from turnkeeper.nodes.shared.model_request import needs_guidance
from turnkeeper.nodes.shared.open_calls import collect, record_screening
from turnkeeper.nodes.shared.replies import answer, assistant_entry, passed, refusal_text, repairs_of, waiting_reply
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Update, awaits_reply
from turnkeeper.repair import ReadCall, Reading, call_shape, read_reply
from turnkeeper.storage.entries import Entry, call_data, result_key
from turnkeeper.storage.ledger import Outcome


def validate(run: Run) -> Update:
    reply = waiting_reply(run)
    if reply is None or not awaits_reply(run.state):
        return run.update(reply=None)
    if run.token is None and _was_replaced(run):
        return run.update(reply=None, round=run.progress.round - 1, edit_ends_turn=False)  # A replay asks anew.
    check_inbox(run)
    if reply.finish_reason == "refusal":
        return answer(run, refusal_text(run, reply), "refusal")
    reading = _read(run, reply)
    if reading.calls:
        return _accept_calls(run, reply, reading)
    if reading.feedback:
        run.draft.withdraw()
        run.note(reading.feedback, repairs=[] if run.hooks.screen_replies else repairs_of(reading))
        # The count makes each retry differ from the last, which at temperature 0 would fail alike.
        feedback = f"{reading.feedback} (Attempt {run.progress.round + 1}.)"
        return run.update(reply=None, feedback=feedback, guided=needs_guidance(run))
    if run.setup.answer_model is not None:
        return run.update(reply=None, drafted=True)
    return answer(run, reading.text, reply.finish_reason, repairs=repairs_of(reading), **model_data(reply, run.model))


def _was_replaced(run: Run) -> bool:
    """Whether this very reply was recorded once, and then taken back for a replay from its checkpoint."""
    stored = run.journal.find(run.draft.key) or run.journal.find(f"{run.draft.key}_")
    return stored is not None and bool(stored.replaced)


def _read(run: Run, reply: RawReply) -> Reading:
    results = takewhile(lambda entry: entry.kind == "tool", reversed(run.open_turn))
    correcting = [result.data["name"] for result in results if result.data["status"] == "invalid"]
    specs = run.toolset.specs
    if (run.progress.reply or {}).get("after_feedback") and len(specs) == 1:  # It showed that tool's arguments.
        correcting.append(specs[0].name)
    return read_reply(
        reply,
        specs,
        taken=lambda id: bool(run.journal.find(result_key(id))),
        correcting=correcting,
        # Guidance hands over its calls as calls, so its text is an answer.
        harmless=None if needs_guidance(run) else partial(_is_harmless, run),
    )


def _is_harmless(run: Run, call: ReadCall) -> bool:
    """A look-up may run in case it was meant, but only once: an answer that shows it would never get through."""
    tool = run.toolset.tools.get(call.name)
    earlier = ((made.name, made.args) for entry in run.open_turn for made in entry.calls)
    return tool is not None and not tool.side_effects and (call.name, call.args) not in earlier


def _accept_calls(run: Run, reply: RawReply, reading: Reading) -> Update:
    written = [ToolCall(call.id, call.name, call.args) for call in reading.calls]
    screened = _screened(run, reading.calls)
    calls = [call for call, _ in screened]
    data = {"calls": call_data(calls), "repairs": repairs_of(reading)} | model_data(reply, run.model)
    if calls != written:  # These may quote what a hook took out. Signed reasoning has to go back as it is.
        data |= {"repairs": None} | ({} if reply.echo else {"reasoning": None})
        data["hook_changes"] = {
            call.id: [name for name in call.args if name not in own.args or call.args[name] != own.args[name]]
            for own, (call, outcome) in zip(written, screened, strict=True)
            if call != own and (call.args or not outcome)  # A call that was refused may have been emptied.
        }
    entry = assistant_entry(run, *passed(run, reading.text, data))

    def write() -> Entry:
        if not run.journal.find(entry.key or ""):  # Else the step is being replayed.
            record_screening(run, written, screened)
        return run.journal.append(entry)

    message = run.journal.write(write)
    run.draft.finish(message)
    results, asking = collect(run, message.calls)
    return run.update([message, *results], reply=None, asking=asking, guided=needs_guidance(run))


def _screened(run: Run, calls: Sequence[ReadCall]) -> list[Screened]:
    """Each call as it is to be stored, with the reason not to run it if there is one."""
    faults = {call.id: _fault(run, call) for call in calls}
    valid = [ToolCall(call.id, call.name, call.args) for call in calls if not faults[call.id]]
    passed = {each.call.id: each for each in run.hooks.calls(valid, run.toolset.tools)}

    def screened(call: ReadCall) -> Screened:
        if fault := faults[call.id]:  # `on_call` takes only valid arguments, and nothing that it has not seen is kept.
            args = {} if "on_call" in run.hooks else call.args
            return Screened(ToolCall(call.id, call.name, args), Outcome("invalid", fault))
        made, outcome = passed[call.id]
        return Screened(made, outcome or (ALREADY_DECLINED if _was_declined(run, made) else None))

    return list(map(screened, calls))


def _fault(run: Run, call: ReadCall) -> str:
    if call.fault:
        return call.fault
    tool = run.toolset.tools[call.name]
    fault = redact(tool.fault(call.args), run.settings.environment)
    return fault and f"Not run: the arguments are not valid ({fault}). {call_shape(tool.spec)}"


def _was_declined(run: Run, call: ToolCall) -> bool:
    tool = run.toolset.tools[call.name]
    results = (entry for entry in run.open_turn if entry.kind == "tool" and "superseded" not in entry.data)
    declined = {e.call_id for e in results if e.data["status"] in ("rejected", "unknown")}
    earlier = (made for entry in run.open_turn for made in entry.calls if made.id in declined)
    return any(made.name == call.name and tool.same_arguments(made.args, call.args) for made in earlier)
