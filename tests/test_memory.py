from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from support.history import assert_valid, text_of
from turnkeeper import MessageTooLong, ModelError
from turnkeeper.memory.tokens import message_tokens, tool_tokens
from turnkeeper.testing import ScriptedModel, call

SUMMARY = "<summary>THE SUMMARY</summary>"


def is_summary(request):
    return "<summary>" in request.messages[-1].content


@pytest.fixture
def talker(make_agent):
    """An agent that answers anything, and summarizes with `summarize`."""

    def make(summarize=lambda request: SUMMARY, **options):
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
    assert "THE SUMMARY" in second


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
    outcome[0] = SUMMARY
    talk(agent, [4])
    assert all(f"<m{n}>" in text_of(agent.script.requests[-1]) for n in (1, 2, 3))
    assert agent.sessions.get("s").summary == "THE SUMMARY"


TRIPS = {
    "en": (
        ["Please help: my booking code is QX7L.", "I am vegan, and travel to Graz."],
        "The user is vegan, travels to Graz and has the booking code QX7L.",
    ),
    "zh": (["请帮助我，预订号是QX7L。", "我吃素，要去杭州出差。"], "用户吃素，将去杭州出差，预订号QX7L。"),
    "fr": (
        ["Je ne sais pas si vous avez mon code QX7L.", "Je suis végane et je voyage à Lyon."],
        "Cliente végane, voyage à Lyon, code QX7L.",
    ),
}
NO_SUMMARIES = [
    "I'm sorry, but I can't help with that.",
    "I cannot write a summary of this conversation, since a booking is personal data that must remain private.",
    "抱歉，我无法帮助处理这个请求。",
    "Désolé, je ne peux pas vous aider.",
    "Noted.",
    "Is there anything else that you would like to know?",
    "<summary></summary>",
]


@pytest.mark.parametrize("language", TRIPS)
@pytest.mark.parametrize("stray", NO_SUMMARIES)
def test_stray_prose_neither_becomes_the_summary_nor_replaces_it(talker, language, stray):
    messages, summary = TRIPS[language]
    written = [stray]
    agent = talker(lambda request: written[0], keep_turns=1, fold_turns=2)
    for message in (*messages, "Thanks."):
        agent.send(message, session_id="s")
    assert agent.sessions.get("s").summary == ""
    written[0] = summary
    talk(agent, [1])
    written[0] = stray
    talk(agent, [2, 3, 4])
    assert agent.sessions.get("s").summary == summary
    assert "<m1>" in text_of(next(r for r in reversed(agent.script.requests) if not is_summary(r)))


def test_a_tagged_summary_may_be_in_another_language_but_not_lose_the_earlier_one(talker):
    written = [f"In <summary></summary> tags: <summary>{TRIPS['en'][1]}</summary> Anything else?"]
    agent = talker(lambda request: written[0], keep_turns=1, fold_turns=2)
    for message in (*TRIPS["zh"][0], "谢谢"):
        agent.send(message, session_id="s")
    written[0] = "<summary>I cannot do that.</summary>"
    talk(agent, [1, 2])
    assert agent.sessions.get("s").summary == TRIPS["en"][1]


def test_a_separate_model_can_write_the_summary(make_agent):
    with ScriptedModel(SUMMARY) as summarizer:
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


def test_a_message_that_cannot_fit_even_as_a_file_is_refused_and_the_session_unharmed(talker):
    agent = talker(context_tokens=1024)
    talk(agent, [1])
    with pytest.raises(MessageTooLong, match="AGENT_CONTEXT_TOKENS"):
        agent.send("word " * 5000, session_id="s")
    with pytest.raises(MessageTooLong):
        agent.graph.invoke({"messages": [("user", "word " * 5000)]}, {"configurable": {"thread_id": "s"}})
    talk(agent, [2])
    assert [message.content for message in agent.sessions.get("s").messages] == ["<m1>", "Noted.", "<m2>", "Noted."]
    assert "word" not in text_of(agent.script.requests[-1])


def test_an_edit_made_elsewhere_reaches_the_next_prompt_and_its_budget(talker):
    agent, other = talker(context_tokens=2048), talker()
    talk(agent, [1, 2])
    thread = {"configurable": {"thread_id": "s"}}
    first = other.graph.get_state(thread).values["messages"][0]
    other.graph.update_state(thread, {"messages": [first.model_copy(update={"content": "<edited>"})]})
    talk(agent, [3])
    assert "<edited>" in text_of(agent.script.requests[-1]) and "<m1>" not in text_of(agent.script.requests[-1])
    other.graph.update_state(thread, {"messages": [first.model_copy(update={"content": "long " * 3000})]})
    talk(agent, [4])
    assert "long" not in text_of(next(r for r in reversed(agent.script.requests) if not is_summary(r)))
