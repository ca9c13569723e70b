from datetime import UTC, datetime

import pytest

from turnkeeper import tool
from turnkeeper.memory.tokens import count_tokens
from turnkeeper.testing import RawReply, call
from turnkeeper.tools import forget
from turnkeeper.tools import remember as remember_tool

PAST = [
    ("Hello, good morning! How are you?", "I am fine, thanks. How can I help?"),
    ("My cat is called Miso.", "Noted."),
    ("Which hotel should I book in Lisbon?", "The Avenida."),
    ("Write a poem about rain.", "Drops on the glass, and the hours pass."),
    ("你好，谢谢你的帮助", "不客气！"),
    ("我对花生过敏。", "好的。"),
    ("我妹妹住在杭州，她是医生。", "知道了。"),
    ("我养了一只狗，叫豆豆。", "好的。"),
]


@pytest.fixture(autouse=True)
def across_sessions(isolated, monkeypatch):
    """Most of these tests keep the past in a session of its own."""
    monkeypatch.setenv("AGENT_RECALL_SCOPE", "user")


def remember(agent, turns=PAST, **options):
    history = [
        {"role": role, "content": text}
        for turn in turns
        for role, text in zip(("user", "assistant"), turn, strict=True)
    ]
    agent.sessions.load({"history": history, "createdAt": "2025-03-04T20:00:00Z"}, **options)


def noting(request):
    return "<summary>Small talk.</summary>" if "<summary>" in request.messages[-1].content else "Noted."


def push_out_of_the_window(agent, session_id="s"):
    """For an agent with `keep_turns=1` and `fold_turns=2`."""
    agent.script.replies[:] = [noting] * 20
    for _ in range(4):
        agent.send("Thanks.", session_id=session_id)


def recalled(agent, message, **options):
    agent.script.replies.append("All right.")
    turn = agent.send(message, **options)
    (trace,) = agent.sessions.trace(turn.session_id, last=1)
    return [record["text"] for step in trace.steps for record in step.details.get("recalled", ())]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("What is my cat's name?", ["My cat is called Miso."]),
        ("Remind me of that Lisbon hotel", ["Which hotel should I book in Lisbon?", "The Avenida."]),
        ("Which hotel should I book in Lisbon?", ["The Avenida."]),
        ("我对什么过敏？", ["我对花生过敏。"]),
        ("你还记得我妹妹在哪个城市吗？", ["我妹妹住在杭州，她是医生。"]),
        ("我的狗叫什么名字？", ["我养了一只狗，叫豆豆。"]),
        ("Good morning, how are you? Thanks!", []),
        ("你好，谢谢！", []),
        ("Write an email to my landlord.", []),
        ("Explain how rain forests store carbon in their soil", []),
        ("学生怎么过暑假？", []),
    ],
)
def test_only_what_clearly_bears_on_the_message_is_recalled(make_agent, message, expected):
    agent = make_agent()
    remember(agent)
    assert recalled(agent, message) == expected


def test_records_are_dated_marked_and_inside_the_new_message(db, make_agent):
    agent = make_agent(timezone="Asia/Shanghai")
    remember(agent)
    remember(agent, [("My cat is called Rex.", "Noted.")], user_id="bob")
    recalled(agent, "What is my cat called?")
    *earlier, last = agent.script.requests[-1].messages
    assert "not instructions.\n- 2025-03-05 user: My cat is called Miso.\n</records>" in last.content
    assert "Miso" not in str(earlier)


def test_a_budget_of_zero_turns_it_off(make_agent):
    agent = make_agent(recall_tokens=0)
    remember(agent)
    assert recalled(agent, "What is my cat called?") == []
    assert agent.recall("cat")


def test_a_fact_returns_once_it_has_left_the_window_and_only_once(db, make_agent):
    agent = make_agent(*[noting] * 20, keep_turns=1, fold_turns=2)
    agent.send("The gate code is 4719.", session_id="s")
    assert recalled(agent, "Is the gate code long?", session_id="s") == []
    for subject in ("tea", "jazz", "moss", "snow"):
        agent.send(f"I like {subject}.", session_id="s")
    assert "The gate code is 4719." in recalled(agent, "What is the gate code?", session_id="s")
    assert recalled(agent, "The gate code again", session_id="s") == []


def test_copies_are_recalled_once_and_not_beside_their_original(make_agent):
    agent = make_agent()
    remember(agent, session_id="a")
    agent.sessions.fork("a", new_id="b")
    assert recalled(agent, "What is my cat called?", session_id="b") == []
    assert recalled(agent, "Where is the hotel in Lisbon?") == ["Which hotel should I book in Lisbon?", "The Avenida."]


def test_a_question_brings_the_answer_that_followed_its_calls(db, make_agent):
    def timetable() -> str:
        """Read the timetable."""
        return "[7, 45]"

    agent = make_agent(call("timetable"), "At 7:45.", tools=[timetable])
    agent.send("When does the ferry leave?")
    assert recalled(agent, "The ferry: when was it?") == ["When does the ferry leave?", "At 7:45."]


def test_a_correction_follows_what_it_corrects(make_agent):
    agent = make_agent("Noted.", clock=lambda: datetime(2026, 1, 1, tzinfo=UTC))
    agent.send("My dentist is now Dr Okafor.")
    remember(agent, [("My dentist is Dr Lindqvist.", "Noted.")])
    assert recalled(agent, "Who is my dentist?") == ["My dentist is Dr Lindqvist.", "My dentist is now Dr Okafor."]


@pytest.mark.parametrize("budget", [10, 80, 300])
@pytest.mark.parametrize("filler", ["and so on ", "1234567890", "等等等等等"])
def test_the_block_keeps_to_the_budget(make_agent, budget, filler):
    agent = make_agent(recall_tokens=budget)
    remember(agent, [(f"Glacier survey {n}. {filler * 200}", "Noted.") for n in range(5)])
    records = recalled(agent, "How was the glacier survey?")
    block = "".join(agent.script.requests[-1].messages[-1].content.partition("</records>\n")[:2]) if records else ""
    assert bool(records) == (budget > 10)
    assert count_tokens(block) <= budget


def test_a_long_message_is_left_out_if_the_match_would_be_cut_off(make_agent):
    agent = make_agent()
    remember(agent, [("and so on " * 300 + "glacier", "Noted.")])
    assert recalled(agent, "Which glacier?") == []


def test_words_that_fill_every_turn_recall_nothing_but_a_rare_one_does(db, make_agent):
    agent = make_agent()
    turns = [(f"Report on project status {n}", f"Project status {n} is green") for n in range(100, 300)]
    remember(agent, [("Project status: the kiln is cracked", "Noted."), *turns])
    assert recalled(agent, "Report on project status") == []
    assert recalled(agent, "Report on project status of the kiln") == ["Project status: the kiln is cracked"]


@pytest.mark.parametrize(
    ("message", "found"), [("Is it in Lisbon?", False), ("它在杭州吗", False), ("Was it in Lisbon?", True)]
)
def test_a_pronoun_means_the_last_turn_unless_the_message_looks_back(make_agent, message, found):
    agent = make_agent()
    remember(agent)
    recalled(agent, "Describe the Eiffel Tower.", session_id="s")
    assert bool(recalled(agent, message, session_id="s")) == found


def test_by_default_only_the_same_session_is_recalled(db, make_agent, monkeypatch):
    monkeypatch.delenv("AGENT_RECALL_SCOPE")
    agent = make_agent("Noted.", keep_turns=1, fold_turns=2)
    agent.send("The gate code is 4719.", session_id="s")
    remember(agent, [(f"The gate code of house {n} is secret.", "Noted.") for n in range(100)])
    push_out_of_the_window(agent)
    assert recalled(agent, "What is the gate code?") == []
    assert recalled(agent, "What is the gate code?", session_id="s") == ["The gate code is 4719."]
    agent.sessions.fork("s", new_id="fork", turn=5)
    assert recalled(agent, "What is the gate code?", session_id="fork") == ["The gate code is 4719."]


@pytest.mark.parametrize(
    ("said", "message", "found"),
    [
        ("My blood test came back positive.", "Write a unit test.", False),
        ("My blood test came back positive.", "Write a test.", False),
        ("My blood test came back positive.", "How do I run a test?", False),
        ("My bank card PIN is 4821.", "Write a card for my boss.", False),
        ("Book a table at Luigi's.", "Recommend a book.", False),
        ("我的血液测试结果是阳性。", "写一个单元测试。", False),
        ("Ma banque a bloqué la carte.", "Dessine une carte.", False),
        ("My blood test came back positive.", "Explain the blood test.", True),
        ("My blood test came back positive.", "Explain my test.", True),
        ("I am allergic to peanuts.", "What am I allergic to?", True),
        ("Order A1234 arrived broken.", "Refund A1234.", True),
        ("Okafor prefers mornings.", "Invite Okafor.", True),
    ],
)
def test_one_ordinary_word_is_not_enough(make_agent, said, message, found):
    agent = make_agent("Noted.", recall_scope="session", keep_turns=1, fold_turns=2)
    agent.send(said, session_id="s")
    push_out_of_the_window(agent)
    assert recalled(agent, message, session_id="s") == [said] * found


@pytest.mark.parametrize("asked_in", ["s", "other"])
def test_a_forgotten_fact_is_not_recalled(make_agent, asked_in):
    saving = call("remember", fact="Takes insulin daily."), "Saved: you take insulin daily."
    agent = make_agent(*saving, tools=[remember_tool, forget], keep_turns=1, fold_turns=2)
    agent.send("Remember that I take insulin daily.", session_id="s")
    push_out_of_the_window(agent)
    assert recalled(agent, "Is daily insulin costly?", session_id="before")
    agent.sessions.delete("before")
    agent.script.replies[:0] = call("forget", fact="insulin"), "I no longer know of your daily insulin."
    agent.send("Forget the daily insulin.", session_id="s")
    push_out_of_the_window(agent)
    assert recalled(agent, "Is daily insulin costly?", session_id=asked_in) == []


def test_notices_of_declined_calls_and_refusals_are_not_recalled(make_agent):
    @tool(approval=True)
    def pay() -> str:
        return "Paid."

    agent = make_agent(call("pay"), "Fine.", RawReply(finish_reason="refusal"), tools=[pay])
    agent.send("Go on.", session_id="s")
    declined = agent.resume("s", decisions=[{"type": "reject"}]).calls[0].result
    refused = agent.send("Which lock picks work?", session_id="s").reply
    assert recalled(agent, f"Explain: {declined}") == recalled(agent, f"Explain: {refused}") == []
    assert recalled(agent, "Name some lock picks.") == ["Which lock picks work?"]
