"""One round for a model that needs guidance."""

from turnkeeper.guidance import guided_round
from turnkeeper.nodes.shared.model_request import as_round
from turnkeeper.nodes.shared.prompting import note_offered
from turnkeeper.nodes.shared.replies import hand_to_validate
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Update, awaits_reply


def guide(run: Run) -> Update:
    if not awaits_reply(run.state):
        return {}
    note_offered(run)
    return hand_to_validate(run, guided_round(as_round(run)))
