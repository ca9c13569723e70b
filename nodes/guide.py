"""One round for a model that needs guidance."""

from turnkeeper.guidance import guided_round
from turnkeeper.runtime.prompting import note_offered
from turnkeeper.runtime.replies import hand_to_validate
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update, awaits_reply


def guide(run: Run) -> Update:
    if not awaits_reply(run.state):
        return {}
    note_offered(run)
    return hand_to_validate(run, guided_round(run))
