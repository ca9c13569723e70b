"""Fold the oldest turns into the summary. If that fails they stay in the window, and the turn stands."""

from langchain_core.messages import RemoveMessage

from turnkeeper.common.environment import redact
from turnkeeper.errors import Cancelled, SessionBusy
from turnkeeper.exchange import Request
from turnkeeper.memory.summary import as_transcript, folding_prompt, summary_tokens
from turnkeeper.repair import read_reply
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update
from turnkeeper.storage.entries import Entry, by_turn


def summarize(run: Run) -> Update:
    due = by_turn(run.window)[: run.progress.folding]
    run.advance(folding=0)
    try:
        alone = run.setup.summary_model is not None or run.guided
        text, count = ("", 0) if alone else _fold(run, due, alone=False)
        if not text:
            text, count = _fold(run, due, alone=True)
        cause = "the model's reply was empty or a call."
    except (Cancelled, SessionBusy, AssertionError):  # The last is a scripted model that has run out.
        raise
    except Exception as error:
        text, cause = "", redact(str(error), run.settings.environment)
    if not text:
        run.note(f"The summary was not written, and will be tried after the next turn: {cause}")
        return {}
    entry = run.journal.record(Entry("summary", run.turn, text, {"through": due[count - 1][0].turn}))
    folded = [RemoveMessage(message.key or "") for turn in due[:count] for message in turn]
    return {"summary": entry.text, "summary_seq": entry.seq, "messages": folded}


def _fold(run: Run, due: list[list[Entry]], alone: bool) -> tuple[str, int]:
    """The new summary, and how many turns it took in. `alone` gives up the cached prefix for a plainer request."""
    model = run.setup.model(run.setup.summary_model) if run.setup.summary_model is not None else run.model
    render, toolbox, count = run.renderer(model), run.setup.toolbox, 0
    turns = [[render(entry) for entry in turn] for turn in due]

    def request(budget: int) -> Request:
        nonlocal count
        if not alone:
            prompt, count = folding_prompt(run.instructions, run.summary, turns, budget - toolbox.tokens)
            return Request(tuple(prompt), toolbox.specs)
        prompt, count = folding_prompt("", run.summary, turns, budget)
        # A small model may ramble on; a capable one may need the tokens to reason.
        limit = summary_tokens(budget) if run.traits(model).guidance == "always" else None
        return Request(tuple(as_transcript(prompt, run.summary)), max_tokens=limit)

    reading = read_reply(run.ask(request, "summary", model=model), toolbox.specs)
    return "" if reading.calls or reading.feedback else reading.text, count
