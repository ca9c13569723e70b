import pytest
from soak import soak
from soak_workload import Log, audit, open_agent


@pytest.mark.slow
def test_random_kills_and_races_lose_and_repeat_nothing(db):
    report = soak(db, kills=12, races=4, seed=7)
    assert report.faults == []
    assert (report.seen["kills"], report.seen["races"]) == (12, 4)


@pytest.mark.parametrize(
    ("event", "name", "kind"),
    [("pay", "a", "repeated"), ("mail", "a", "repeated"), ("answered", "b", "lost"), ("invalid", "a", "invalid")],
)
def test_the_audit_notices_a_fault(tmp_path, event, name, kind):
    log = Log(tmp_path / "log")
    with open_agent(str(tmp_path / "a.db"), log) as agent:
        agent.send("pay a", session_id="s")
        assert audit(agent, log, "s") == []
        log.add(event, name)
        assert audit(agent, log, "s")[0].startswith(kind)
