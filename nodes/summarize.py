"""Fold the oldest turns into the summary. If that fails they stay in the window, and the turn stands."""

from langchain_core.messages import RemoveMessage

from turnkeeper.common.environment import redact
from turnkeeper.errors import Cancelled, HookError, ModelError, SessionBusy
from turnkeeper.exchange import Request
from turnkeeper.memory.summary import as_transcript, folding_prompt, summary_in, summary_tokens
from turnkeeper.memory.tokens import known_rate
from turnkeeper.nodes.shared.model_request import ask, needs_guidance, traits_of
from turnkeeper.nodes.shared.prompting import renderer
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Update
from turnkeeper.repair import read_reply
from turnkeeper.storage.entries import Entry, by_turn

_UNUSABLE = {"length": "it was cut off at the token limit.", "refusal": "the model declined to write it."}


def summarize(run: Run) -> Update:
    due = by_turn(run.window)[:-1][: run.progress.folding]
    done = run.update(folding=0)
    if not due:
        return done
    try:
        alone = run.setup.summary_model is not None or needs_guidance(run)
        text, count = ("", 0) if alone else _fold(run, due, alone=False)
        if not text:
            text, count = _fold(run, due, alone=True)
        text = run.hooks.reply(text)  # The user can read it.
        cause = "the model's reply was not a summary of the conversation."
    except (Cancelled, HookError, SessionBusy, AssertionError):  # The last is a scripted model that has run out.
        raise
    except Exception as error:
        text, cause = "", redact(str(error), run.settings.environment)
    if not text:
        run.note(f"The summary was not written, and will be tried after the next turn: {cause}")
        return done
    entry = run.journal.record(Entry("summary", run.turn, text, {"through": due[count - 1][0].turn}))
    folded = sum(map(len, due[:count]))
    keys = [message.key or "" for message in run.window]
    messages = {"messages": [RemoveMessage(key) for key in keys[:folded]], "recorded": keys[folded:]}
    return done | messages | {"summary": entry.text, "summary_seq": entry.seq}


def _fold(run: Run, due: list[list[Entry]], alone: bool) -> tuple[str, int]:
    """The new summary, and how many turns it took in. `alone` gives up the cached prefix for a plainer request."""
    model = run.setup.model(run.setup.summary_model) if run.setup.summary_model is not None else run.model
    render, offered, rate, count = renderer(run, model), run.offered, known_rate(run.window, model.name), 0
    turns = [[render(entry) for entry in turn] for turn in due]

    def request(budget: int) -> Request:
        nonlocal count
        if not alone:
            prompt, count = folding_prompt(run.instructions, run.summary, turns, budget - offered.tokens, rate)
            return Request(tuple(prompt), offered.specs)
        prompt, count = folding_prompt("", run.summary, turns, budget, rate)
        # A small model may ramble on; a capable one may need the tokens to reason.
        limit = summary_tokens(budget) if traits_of(run, model).guidance == "always" else None
        return Request(tuple(as_transcript(prompt, run.summary)), max_tokens=limit)

    reply = ask(run, request, "summary", model=model)
    if reply.finish_reason in _UNUSABLE:
        raise ModelError(_UNUSABLE[reply.finish_reason])
    reading = read_reply(reply, run.toolset.specs)
    folded = [entry for turn in due[:count] for entry in turn]
    return "" if reading.calls or reading.feedback else summary_in(reading.text, run.summary, folded), count
