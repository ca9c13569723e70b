"""Turn the raw reply into an answer, valid calls, or feedback. Repair comes before approval."""

from turnkeeper.exchange import RawReply, ToolCall
from turnkeeper.repair import ReadCall, Reading, call_shape, read_reply
from turnkeeper.runtime.open_calls import collect
from turnkeeper.runtime.replies import answer, repairs_of, take_reply
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update
from turnkeeper.storage.entries import Entry, call_data, drop_empty, result_key
from turnkeeper.storage.ledger import Outcome
from turnkeeper.storage.messages import to_message
from turnkeeper.tooling.planning import ALREADY_DECLINED


def validate(run: Run) -> Update:
    reply, key = take_reply(run)
    reading = read_reply(reply, run.setup.toolbox.specs, taken=lambda id: bool(run.journal.find(result_key(id))))
    if reading.calls:
        return _accept_calls(run, reply, reading, key)
    if reading.feedback:
        run.caller.withdraw()
        run.note(reading.feedback, repairs=repairs_of(reading))
        # The count makes each retry differ from the last, which at temperature 0 would fail alike.
        run.advance(feedback=f"{reading.feedback} (Attempt {run.progress.round + 1}.)", faulted=True)
        return {}
    if run.setup.answer_model is not None:
        run.advance(drafted=True)
        return {}
    cut = reply.finish_reason == "length" and "length"
    return answer(run, reading.text, key, repairs=repairs_of(reading), finish_reason=cut)


def _accept_calls(run: Run, reply: RawReply, reading: Reading, key: str) -> Update:
    run.caller.withdraw()
    refused = {call.id: outcome for call in reading.calls if (outcome := _refusal(run, call))}
    data = {
        "calls": call_data([ToolCall(call.id, call.name, call.args) for call in reading.calls]),
        "repairs": repairs_of(reading),
        "reasoning": reply.reasoning,
        "model": reply.reasoning and run.model.name,
    }

    def write() -> Entry:
        if recorded := run.journal.find(key):  # The step is being replayed.
            return recorded
        for call_id, outcome in refused.items():
            run.ledger.settle(call_id, outcome)
        return run.journal.append(Entry("assistant", run.turn, reading.text, drop_empty(data), key))

    message = run.journal.write(write)
    if any(outcome.status == "invalid" for outcome in refused.values()):
        run.advance(faulted=True)
    return {"messages": [to_message(entry) for entry in (message, *collect(run, message.calls, run.turn))]}


def _refusal(run: Run, call: ReadCall) -> Outcome | None:
    if call.fault:
        return Outcome("invalid", call.fault)
    tool = run.tools[call.name]
    if fault := tool.fault(call.args):
        return Outcome("invalid", f"Not run: the arguments are not valid ({fault}). {call_shape(tool.spec)}")
    declined = {e.call_id for e in run.open_turn if e.kind == "tool" and e.data["status"] in ("rejected", "unknown")}
    earlier = (made for entry in run.open_turn for made in entry.calls if made.id in declined)
    same = any(made.name == call.name and tool.same_arguments(made.args, call.args) for made in earlier)
    return ALREADY_DECLINED if same else None
