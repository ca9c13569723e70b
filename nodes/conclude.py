"""Have the reply written by a request in which no tool can be called: at the round limit, or by the answer model."""

from collections.abc import Iterator

from turnkeeper.common.text import clip
from turnkeeper.errors import ModelUnavailable
from turnkeeper.exchange import RawReply, Request
from turnkeeper.memory.prompt import without_tool_roles
from turnkeeper.models.base import Model
from turnkeeper.nodes.shared.joining import check_inbox
from turnkeeper.nodes.shared.model_request import ask, needs_guidance
from turnkeeper.nodes.shared.prompting import build_prompt
from turnkeeper.nodes.shared.replies import answer, refusal_text
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Update, awaits_reply
from turnkeeper.repair import read_reply

_AT_THE_LIMIT = (
    "No more tools can be called. Answer my last message now from what you have, in my language, "
    "and say what is left undone."
)
_NO_ANSWER = "The model reached its limit of rounds without writing an answer."
_RESULT_CHARS = 1000


def conclude(run: Run) -> Update:
    if not awaits_reply(run.state):
        return {}
    status = "" if run.progress.drafted else "max_rounds"
    for reply in _attempts(run, _AT_THE_LIMIT if status else ""):
        check_inbox(run)
        if reply.finish_reason == "refusal":
            return answer(run, refusal_text(run, reply), "refusal", status=status, node="conclude")
        if text := _answer_in(run, reply):
            return answer(run, text, reply.finish_reason, status=status, node="conclude")
    results = (e for e in run.open_turn if e.kind == "tool" and e.data["status"] == "ok")
    found = dict.fromkeys(f"{entry.data['name']}: {clip(entry.text, _RESULT_CHARS)}" for entry in results)
    return answer(run, "\n\n".join([_NO_ANSWER, *found]), status="max_rounds", node="conclude")


def _attempts(run: Run, ending: str) -> Iterator[RawReply]:
    if run.setup.answer_model is not None:
        try:
            yield _write(run, run.setup.model(run.setup.answer_model, run.settings.answer_web_search), ending, True)
        except ModelUnavailable as error:
            run.note(f"Falling back from the answer model to {run.model.name}: {error}")
    if not needs_guidance(run):
        yield _write(run, run.model, ending, False)
    # A model that sees its own calls tends to make another, so now it sees only their results.
    yield _write(run, run.model, ending, True)


def _write(run: Run, model: Model, ending: str, plain: bool) -> RawReply:
    def request(budget: int) -> Request:
        prompt = build_prompt(run, budget, ending, model)
        return Request(tuple(without_tool_roles(prompt)) if plain else prompt)

    return ask(run, request, "answer", show=True, model=model)


def _answer_in(run: Run, reply: RawReply) -> str:
    """Empty if the reply is no answer."""
    reading = read_reply(reply, run.toolset.specs)
    if reading.calls or reading.feedback:
        return ""
    unnamed = [url for url in reply.extra.get("sources", {}) if url not in reading.text]
    return "\n\n".join(filter(None, (reading.text, "\n".join(f"- <{url}>" for url in unnamed))))
