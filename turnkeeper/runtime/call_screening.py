"""Putting each open call to `on_call` once, whoever wrote it: the model, an edit or a loaded file."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import to_jsonable_python

from turnkeeper.common.environment import redact
from turnkeeper.common.text import to_json
from turnkeeper.errors import Stop
from turnkeeper.exchange import ToolCall
from turnkeeper.repair import mend_arguments
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update
from turnkeeper.storage.entries import Entry, result_key
from turnkeeper.storage.ledger import Outcome, Progress
from turnkeeper.storage.origins import loaded_through
from turnkeeper.tooling.result_screening import left_by_stop


def unscreened(run: Run, calls: Sequence[ToolCall]) -> list[ToolCall]:
    """The calls that could still run, and that the hooks have not passed as they now stand."""
    if "on_call" not in run.setup.hooks or not calls:
        return []
    ledger, loaded = run.ledger.read(), loaded_through(run.journal.db, run.journal.session.n)
    if any(progress.outcome and progress.outcome.stop for progress in ledger.values()):
        return []

    def is_due(call: ToolCall) -> bool:
        if ledger.get(call.id, Progress()).outcome or run.journal.find(result_key(call.id)):
            return False
        mark = run.journal.find(_mark(call, loaded))
        return call.name in run.toolset.tools and (mark is None or mark.seq <= loaded)

    return list(filter(is_due, calls))


def screen_calls(run: Run, calls: Sequence[ToolCall]) -> Update:
    """Record what the hooks make of the calls. The update holds their message, if a hook changed it."""
    due, verdicts = unscreened(run, calls), list[tuple[ToolCall, ToolCall | Outcome]]()
    if not due:
        return {}
    for call in due:
        try:
            verdicts.append((call, _screen(run, call)))
        except Stop as stop:
            verdicts.append((call, replace(left_by_stop(run.ledger.read().get(call.id, Progress())), stop=stop.reply)))
            break
    changed = {call.id: made for call, made in verdicts if isinstance(made, ToolCall) and made != call}
    message = next(entry for entry in reversed(run.window) if entry.calls)

    def write() -> None:
        loaded = loaded_through(run.journal.db, run.journal.session.n)
        for call, verdict in verdicts:
            if isinstance(verdict, Outcome):
                run.ledger.settle(call.id, verdict)
            else:
                run.journal.append(Entry("text", message.turn, key=_mark(verdict, loaded)))
        for call in changed.values():
            run.note(f"A hook changed the arguments of {call.name}.")
        if changed:
            stored = run.journal.find(message.key or "") or message
            run.journal.amend_calls(stored, [changed.get(call.id, call) for call in stored.calls])

    run.journal.write(write)
    return run.update([message.with_calls([changed.get(call.id, call) for call in message.calls])]) if changed else {}


def _screen(run: Run, call: ToolCall) -> ToolCall | Outcome:
    tool, whose = run.toolset.tools[call.name], "the arguments"
    fault = tool.fault(call.args)
    if not fault and (args := run.hooks.call(call.name, call.args)) != call.args:
        whose = "the arguments, as the application changed them,"
        args, _, fault = mend_arguments(to_jsonable_python(args, fallback=str), tool.spec)
        call, fault = replace(call, args=args), fault or tool.fault(args)
    if fault:
        return Outcome("invalid", f"Not run: {whose} are not valid ({redact(fault, run.settings.environment)}).")
    return call


def _mark(call: ToolCall, loaded: int) -> str:
    """The key of the entry that says that this very call has passed. One that came in a file does not count."""
    return "h:" + hashlib.blake2b(ascii(to_json([loaded, *vars(call).values()])).encode(), digest_size=10).hexdigest()
