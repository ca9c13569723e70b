import pytest

from turnkeeper.testing import call
from turnkeeper.tools import forget, get_user_profile, remember

FACTS = ["Likes tea.", "Likes green tea.", "Leads a team.", "Knows C++.", "周三有会议", "Has a meeting on Wednesday."]


def test_a_fact_reaches_later_sessions_of_that_user_only(run_tool):
    run_tool(remember, {"fact": "Likes tables."}, user_id="ada")
    assert "- Likes tables." in run_tool(get_user_profile, {}, user_id="ada").result
    empty = run_tool(get_user_profile, {}, user_id="bo").result
    assert empty == "Nothing is saved yet. Do what the user asked without it."
    assert run_tool(forget, {"fact": "Likes tables."}, user_id="bo").status == "error"


@pytest.mark.parametrize(
    ("wanted", "gone"),
    [
        ("Likes tea.", "Likes tea."),
        ("likes TEA", "Likes tea."),
        ("green tea", "Likes green tea."),
        ("会议", "周三有会议"),
        ("c++", "Knows C++."),
        ("tea", None),
        ("lead", None),
        ("Knows C", None),
        ("Has a meeting on Thursday.", None),
        ("", None),
        ("...", None),
    ],
)
def test_forget_removes_only_an_unambiguous_match(make_agent, wanted, gone):
    agent = make_agent(call("forget", fact=wanted), "Done.", tools=[forget])
    agent.profiles.set(FACTS)
    result = agent.send("Forget it.").calls[0]
    assert agent.profiles.get() == [fact for fact in FACTS if fact != gone]
    assert result.status == ("ok" if gone else "error")
    assert gone or '"Likes green tea."' in result.result


def test_a_forgotten_fact_leaves_the_database_files(make_agent, tmp_path):
    agent = make_agent(call("forget", fact="allergy"), "Done.", tools=[forget])
    agent.profiles.set(["Has an allergy to quince."])
    assert agent.send("Forget my allergy.").calls[0].status == "ok"
    assert [path.name for path in tmp_path.glob("agent.db*") if b"quince" in path.read_bytes()] == []
