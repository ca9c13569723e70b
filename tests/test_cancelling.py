"""Watching and cancelling a turn that another process is taking."""

import pytest

from turnkeeper import InvalidInput, SessionBusy, SessionNotFound
from turnkeeper.testing import call


def test_a_turn_that_is_cancelled_from_elsewhere_starts_no_call_and_can_be_resumed(make_agent, db):
    paid, other = [], make_agent().sessions

    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "Paid."

    def cancelled_meanwhile(request):
        assert other.is_running("s") and other.turn("s").reply == ""
        with pytest.raises(SessionNotFound):
            other.cancel("s", user_id="bo")
        other.cancel("s")
        return call("pay")

    agent = make_agent(cancelled_meanwhile, "Not paid.", tools=[pay])
    with pytest.raises(SessionBusy):
        agent.send("Pay", session_id="s")
    assert not (paid or other.is_running("s"))
    assert agent.resume("s") == other.turn("s") == other.turn("s", turn=1)
    with pytest.raises(InvalidInput, match="no turn 2"):
        other.turn("s", turn=2)


def test_a_turn_whose_session_is_deleted_says_that_its_record_is_gone(make_agent, db):
    agent = make_agent(lambda request: agent.sessions.delete("s") or "Too late.")
    with pytest.raises(SessionBusy, match=r"was deleted.*record is gone"):
        agent.send("Hello", session_id="s")
    assert agent.sessions.owner("s") is None
