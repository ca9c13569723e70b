"""One round for a model that needs guidance."""

from functools import partial

from turnkeeper.guidance import Asker, guided_round, read_conversation
from turnkeeper.runtime.model_request import ask
from turnkeeper.runtime.prompting import build_prompt, offered_tools, renderer
from turnkeeper.runtime.replies import hand_to_validate
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update, awaits_reply


def guide(run: Run) -> Update:
    if not awaits_reply(run.state):
        return {}
    records = renderer(run).records(run.open_turn[0])
    recalled = "\n".join(piece if isinstance(piece, str) else piece.text for piece in records)
    conversation = read_conversation(run.window, f"{run.instructions}\n{run.summary}", recalled)
    asker = Asker(conversation, offered_tools(run).specs, partial(build_prompt, run), partial(ask, run), run.note)
    reply = guided_round(asker, run.progress.feedback, show=run.setup.answer_model is None)
    return hand_to_validate(run, reply)
