"""Open a turn for the new message or, with none, pick up the turn that was left open. Add any that join it."""

from turnkeeper.nodes.shared.approvers import awaits_approver
from turnkeeper.nodes.shared.joining import add_to_turn
from turnkeeper.nodes.shared.model_request import needs_help_to_edit
from turnkeeper.nodes.shared.reconcile import catch_up
from turnkeeper.nodes.shared.replies import stopped
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Update, awaits_reply


def begin(run: Run) -> Update:
    if run.token is None:  # Taking the lease has opened the session.
        run.setup.store.catalog.open(run.session_id, run.user_id)
    update = catch_up(run)
    if run.progress.joining and run.token and (joined := add_to_turn(run.after(update), run.progress.joining)):
        update |= joined | {"messages": update["messages"] + joined["messages"]}
    if (update["progress"].get("guided") or run.traits.guidance != "never") and needs_help_to_edit(run.after(update)):
        update["progress"]["revising"] = True
    if not run.stop or not awaits_reply((begun := run.after(update)).state) or awaits_approver(run):
        return update
    ending = stopped(begun, run.stop)
    return update | ending | {"messages": update["messages"] + ending["messages"]}
