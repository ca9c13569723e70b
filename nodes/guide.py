"""One round for a model that needs guidance."""

from turnkeeper.exchange import Request
from turnkeeper.memory.plain import without_tool_roles
from turnkeeper.runtime.replies import hand_to_validate
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update


def guide(run: Run) -> Update:
    reply = run.ask(
        lambda budget: Request(tuple(without_tool_roles(run.prompt(budget, run.progress.feedback)))),
        "reply",
        show=run.setup.answer_model is None,
    )
    return hand_to_validate(run, reply)
