"""One round for a model that needs guidance."""

from turnkeeper.guidance import Asker, guided_round, read_conversation
from turnkeeper.runtime.replies import hand_to_validate
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update


def guide(run: Run) -> Update:
    recalled = run.renderer().records(run.open_turn[0])
    background = [run.instructions, run.summary, *(p if isinstance(p, str) else p.text for p in recalled)]
    conversation = read_conversation(run.window, "\n".join(background))
    asker = Asker(conversation, run.setup.toolbox.specs, run.prompt, run.ask, run.note)
    reply = guided_round(asker, run.progress.feedback, show=run.setup.answer_model is None)
    return hand_to_validate(run, reply)
