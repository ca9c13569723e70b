"""Open a turn for the new message or, with none, pick up the turn that was left open."""

from turnkeeper.runtime.history import catch_up
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update


def begin(run: Run) -> Update:
    if run.token is None:  # Taking the lease has opened the session.
        run.setup.store.catalog.open(run.session_id, run.user_id)
    return catch_up(run)
