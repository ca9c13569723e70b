"""One round: offer the model its tools, and take its raw reply."""

from turnkeeper.exchange import Request
from turnkeeper.runtime.replies import hand_to_validate
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update


def model(run: Run) -> Update:
    if run.guided:
        return {}  # With no reply, the round goes to `guide`.
    toolbox = run.setup.toolbox
    reply = run.ask(
        lambda budget: Request(run.prompt(budget - toolbox.tokens, run.progress.feedback), toolbox.specs),
        show=run.setup.answer_model is None,
    )
    return hand_to_validate(run, reply)
