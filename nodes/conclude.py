"""Have the reply written by a request in which no tool can be called: at the round limit, or by the answer model."""

from collections.abc import Iterator

from turnkeeper.common.text import clip
from turnkeeper.errors import ModelUnavailable
from turnkeeper.exchange import Request
from turnkeeper.memory.tool_messages_as_text import without_tool_roles
from turnkeeper.models.base import Model
from turnkeeper.repair import read_reply
from turnkeeper.runtime.replies import answer, new_key
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update

_AT_THE_LIMIT = (
    "No more tools can be called. Answer my last message now from what you have, in my language, "
    "and say what is left undone."
)
_NO_ANSWER = "The model reached its limit of rounds without writing an answer."
_RESULT_CHARS = 1000


def conclude(run: Run) -> Update:
    status = "" if run.progress.drafted else "max_rounds"
    text = next(filter(None, _attempts(run, _AT_THE_LIMIT if status else "")), None)
    if text is None:
        results = (e for e in run.open_turn if e.kind == "tool" and e.data["status"] == "ok")
        found = dict.fromkeys(f"{entry.data['name']}: {clip(entry.text, _RESULT_CHARS)}" for entry in results)
        text, status = "\n\n".join([_NO_ANSWER, *found]), "max_rounds"
    return answer(run, text, new_key(), status=status, node="conclude")


def _attempts(run: Run, ending: str) -> Iterator[str]:
    if run.setup.answer_model is not None:
        try:
            yield _write(run, run.setup.model(run.setup.answer_model, run.settings.answer_web_search), ending, True)
        except ModelUnavailable as error:
            run.note(f"Falling back from the answer model to {run.model.name}: {error}")
    if not run.guided:
        yield _write(run, run.model, ending, False)
    # A model that sees its own calls tends to make another, so now it sees only their results.
    yield _write(run, run.model, ending, True)


def _write(run: Run, model: Model, ending: str, plain: bool) -> str:
    """Empty if the reply is no answer."""

    def request(budget: int) -> Request:
        prompt = run.prompt(budget, ending, model)
        return Request(tuple(without_tool_roles(prompt)) if plain else prompt)

    reply = run.ask(request, "answer", show=True, model=model)
    reading = read_reply(reply, run.setup.toolbox.specs)
    if reading.calls or reading.feedback:
        return ""
    unnamed = [url for url in reply.extra.get("sources", {}) if url not in reading.text]
    return "\n\n".join(filter(None, (reading.text, "\n".join(f"- <{url}>" for url in unnamed))))
