"""One round for a model that needs guidance."""

from turnkeeper.guidance import Asker, guided_round, read_conversation
from turnkeeper.runtime.replies import hand_to_validate
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update


def guide(run: Run) -> Update:
    records = run.renderer().records(run.open_turn[0])
    recalled = "\n".join(piece if isinstance(piece, str) else piece.text for piece in records)
    conversation = read_conversation(run.window, f"{run.instructions}\n{run.summary}", recalled)
    asker = Asker(conversation, run.setup.toolbox.specs, run.prompt, run.ask, run.note)
    reply = guided_round(asker, run.progress.feedback, show=run.setup.answer_model is None)
    return hand_to_validate(run, reply)
