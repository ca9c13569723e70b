from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from support.history import assert_valid, text_of
from turnkeeper import MessageTooLong, ModelError
from turnkeeper.memory.tokens import message_tokens, tool_tokens
from turnkeeper.testing import ScriptedModel, call


def is_summary(request):
    return "write a summary" in request.messages[-1].content


@pytest.fixture
def talker(make_agent):
    """An agent that answers anything, and summarizes with `summarize`."""

    def make(summarize=lambda request: "THE SUMMARY", **options):
        def reply(request):
            return summarize(request) if is_summary(request) else "Noted."

        return make_agent(*[reply] * 200, recall_tokens=0, **options)

    return make


def talk(agent, turns, filler=""):
    for number in turns:
        agent.send(f"<m{number}>{filler}", session_id="s")


def test_old_turns_fold_in_batches_and_five_whole_turns_always_remain(talker):
    agent = talker()
    talk(agent, range(1, 25))
    asked = [request for request in agent.script.requests if not is_summary(request)]
    for number, request in enumerate(asked, 1):
        assert all(f"<m{kept}>" in text_of(request) for kept in range(max(1, number - 5), number + 1))
        assert_valid(request.messages)
    assert 1 <= len(agent.script.requests) - len(asked) <= 4
    assert "THE SUMMARY" in asked[-1].messages[0].content and "<m1>" not in text_of(asked[-1])
    assert len(agent.sessions.get("s").messages) == 48


def test_each_turn_is_folded_once_with_the_summary_so_far(talker):
    agent = talker(keep_turns=2, fold_turns=2)
    talk(agent, range(1, 7))
    first, second = (text_of(request) for request in agent.script.requests if is_summary(request))
    assert [f"<m{n}>" in first for n in (1, 2, 3)] == [True, True, False]
    assert [f"<m{n}>" in second for n in (2, 3, 4, 5)] == [False, True, True, False]
    assert "THE SUMMARY" in second and "absolute dates" in second


def test_the_prompt_only_grows_between_folds(talker):
    agent = talker()
    talk(agent, range(1, 6))
    for before, after in zip(agent.script.requests, agent.script.requests[1:], strict=False):
        assert after.messages[: len(before.messages)] == before.messages


@pytest.mark.parametrize("failure", [ModelError("down"), "", call("anything"), RuntimeError("a bug")])
def test_a_failed_summary_loses_nothing_and_is_tried_again(talker, failure):
    outcome = [failure]
    agent = talker(lambda request: outcome[0], keep_turns=1, fold_turns=1)
    talk(agent, range(1, 4))
    assert agent.sessions.get("s").summary == ""
    outcome[0] = "THE SUMMARY"
    talk(agent, [4])
    assert all(f"<m{n}>" in text_of(agent.script.requests[-1]) for n in (1, 2, 3))
    assert agent.sessions.get("s").summary == "THE SUMMARY"


def test_a_separate_model_can_write_the_summary(make_agent):
    with ScriptedModel("THE SUMMARY") as summarizer:
        agent = make_agent("a", "b", summary_model=summarizer, keep_turns=1, fold_turns=1)
        talk(agent, [1, 2])
    assert agent.sessions.get("s").summary == "THE SUMMARY"


def test_each_turn_carries_its_own_date_weekday_and_zone(talker):
    now = [datetime(2026, 3, 4, 23, 30, tzinfo=ZoneInfo("UTC"))]
    agent = talker(clock=lambda: now[0], timezone="Asia/Shanghai")
    talk(agent, [1])
    now[0] = datetime(2026, 3, 9, 1, 0, tzinfo=ZoneInfo("UTC"))
    talk(agent, [2])
    _, first, _, second = agent.script.requests[-1].messages
    assert first.content == "[Thursday 2026-03-05 07:30 Asia/Shanghai]\n<m1>"
    assert second.content == "[Monday 2026-03-09 09:00 Asia/Shanghai]\n<m2>"


def test_the_system_prompt_may_depend_on_the_run(talker):
    agent = talker(system_prompt=lambda ctx: f"Serve {ctx.user_id} at {ctx.deps}.", deps="the shop")
    agent.send("Hi", user_id="u")
    agent.send("Hi", system_prompt="Be brief.")
    assert [request.messages[0].content for request in agent.script.requests] == ["Serve u at the shop.", "Be brief."]


@pytest.mark.parametrize("filler", ["many words " * 120, "很长的中文句子。" * 25, "1234567890" * 40])
def test_fewer_turns_are_kept_where_five_do_not_fit(talker, filler):
    agent = talker(context_tokens=2048)
    talk(agent, range(1, 10), filler)
    assert all(message_tokens(request.messages) <= 1536 for request in agent.script.requests)
    everything = "".join(text_of(request) for request in agent.script.requests if is_summary(request))
    in_window = text_of(next(r for r in reversed(agent.script.requests) if not is_summary(r)))
    assert all(f"<m{n}>" in everything + in_window for n in range(1, 10))


def test_results_are_cut_so_that_the_open_turn_fits(make_agent):
    def dump(part: int) -> str:
        return "data " * 5000

    agent = make_agent([call("dump", part=n) for n in range(6)], "Done.", tools=[dump], context_tokens=2048)
    assert agent.send("Dump").reply == "Done."
    last = agent.script.requests[-1]
    assert message_tokens(last.messages) + tool_tokens(last.tools) <= 1536
    assert_valid(last.messages)


def test_a_message_that_cannot_fit_is_refused_and_the_session_unharmed(talker):
    agent = talker(context_tokens=2048)
    talk(agent, [1])
    with pytest.raises(MessageTooLong, match="AGENT_CONTEXT_TOKENS"):
        agent.send("word " * 5000, session_id="s")
    with pytest.raises(MessageTooLong):
        agent.graph.invoke({"messages": [("user", "word " * 5000)]}, {"configurable": {"thread_id": "s"}})
    talk(agent, [2])
    assert [message.content for message in agent.sessions.get("s").messages] == ["<m1>", "Noted.", "<m2>", "Noted."]
    assert "word" not in text_of(agent.script.requests[-1])
