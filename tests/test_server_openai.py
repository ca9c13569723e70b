"""The OpenAI-compatible routes, through the official client."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai
import pytest
from test_server import billing
from test_server_sockets import gate, serving  # noqa: F401

from support.history import text_of
from support.waiting import until
from turnkeeper import ModelError
from turnkeeper.testing import RawReply, call


@pytest.fixture
def connect(make_agent):
    with ExitStack() as stack:

        def connected(*replies, **options):
            agent = make_agent(*replies, recall_tokens=0, **options)
            url = stack.enter_context(serving(agent)).base_url.join("/v1")
            return agent, stack.enter_context(openai.OpenAI(base_url=str(url), api_key="unused"))

        yield connected


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def ask(client, messages, stream=False, **options):
    """The text that a chat client would show, and the turn."""
    answer = client.chat.completions.create(model="any", messages=messages, stream=stream, **options)
    if not stream:
        return answer.choices[0].message.content, answer.turnkeeper
    chunks = list(answer)
    assert chunks[-1].choices[0].finish_reason == "stop"
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks), chunks[-1].turnkeeper


def transcript(agent, turn, user_id="default"):
    return [each.content for each in agent.sessions.get(turn["sessionId"], user_id=user_id).messages if each.content]


def test_models_and_usage_read_as_the_client_expects(connect):
    _, client = connect("A.", "B.")
    assert [model.id for model in client.models.list()] == [client.models.retrieve("turnkeeper").id, "turnkeeper-plain"]
    whole = client.chat.completions.with_raw_response.create(model="gpt-x", messages=[user("Hi")], temperature=1)
    completion = whole.parse()
    assert (completion.model, completion.turnkeeper["sessionId"]) == ("gpt-x", whole.headers["x-session-id"])
    with client.chat.completions.stream(model="x", messages=[user("Hi")], stream_options={"include_usage": True}) as s:
        final = s.get_final_completion()
    assert final.choices[0].message.content == "B."
    assert final.usage.total_tokens == final.usage.prompt_tokens + final.usage.completion_tokens


@pytest.mark.parametrize("opening", [[], [assistant("Welcome!")], [user("Earlier"), assistant("Elsewhere.")]])
def test_a_resent_history_stays_in_one_session_and_reaches_the_model_once(connect, stream, opening):
    preamble = RawReply("One moment.", (call("bill", customer_name="Ada"),))
    agent, client = connect(preamble, "First reply.", "Second reply.", tools=[billing(approval=False)[0]])
    messages = [*opening, user([{"type": "text", "text": "First question"}])]
    text, first = ask(client, messages, stream)
    assert text == "One moment.\n\nFirst reply."
    _, second = ask(client, [*messages, assistant(text + "\n"), user("Second question")], stream)
    assert [each.id for each in agent.sessions.list()] == [first["sessionId"]] == [second["sessionId"]]
    sent = text_of(agent.script.requests[-1])
    for part in (*(each["content"] for each in opening), "First question", "Billed.", "First reply."):
        assert sent.count(part) == 1


def test_a_long_reply_streams_and_text_that_cannot_be_taken_back_is_set_apart(connect):
    long = "I will now think this through. " * 10
    script = RawReply(long, (call("bill", customer_name="Ada"),)), "Done.", "Bye."
    _, client = connect(*script, tools=[billing(approval=False)[0]])
    text, first = ask(client, [user("Go")], True)
    assert text.startswith(long[:200])
    assert text.endswith("\n\nDone.")
    assert ask(client, [user("Go"), assistant(text), user("Thanks")])[1]["sessionId"] == first["sessionId"]


def test_regenerating_replaces_the_turn_and_an_edited_reply_starts_afresh(connect, db):
    agent, client = connect("A1", "A2", "A2 again", "A3", "A4", "A5", "A6")
    ask(client, [user("Q1")])
    messages = [user("Q1"), assistant("A1"), user("Q2")]
    original, again = ask(client, messages)[1], ask(client, messages)[1]
    followed = ask(client, [*messages, assistant("A2 again"), user("Q3")])[1]
    edited = ask(client, [user("Q1"), assistant("Changed"), user("Q4")])[1]
    assert followed["sessionId"] == again["sessionId"] == original["sessionId"]
    assert transcript(agent, again) == ["Q1", "A1", "Q2", "A2 again", "Q3", "A3"]
    assert transcript(agent, edited) == ["Q1", "Changed", "Q4", "A4"]
    # A client keeps both replies, and may go on from the first. Another message may be another chat's.
    back = ask(client, [*messages, assistant("A2"), user("Q5")])[1]
    other = ask(client, [*messages, assistant("A2 again"), user("Q6")])[1]
    assert transcript(agent, back) == ["Q1", "A1", "Q2", "A2", "Q5", "A5"]
    assert agent.sessions.standing([back["sessionId"]])[back["sessionId"]][1].session_id == again["sessionId"]
    assert (transcript(agent, other)[-2:], transcript(agent, again)[-2:]) == (["Q6", "A6"], ["Q3", "A3"])


def test_a_named_session_is_regenerated_only_by_its_whole_history(connect):
    agent, client = connect("A1", "A2", "A2 again", "A3")
    named, messages = {"extra_body": {"sessionId": "s"}}, [user("Q1"), assistant("A1"), user("More")]
    for sent in (messages[:1], messages, messages, messages[-1:]):
        turn = ask(client, sent, **named)[1]
    assert transcript(agent, turn) == ["Q1", "A1", "More", "A2 again", "More", "A3"]


def test_a_chat_goes_on_after_its_turns_were_replaced_from_elsewhere(connect):
    agent, client = connect("A1", "A2", "B1", "B2")
    first = ask(client, [user("Q1")])[1]
    ask(client, [user("Q1"), assistant("A1"), user("Q2")])
    agent.send(session_id=first["sessionId"], replace_turn=1)
    ask(client, [user("Q1"), assistant("B1"), user("Q2")])
    assert transcript(agent, first) == ["Q1", "B1", "Q2", "B2"]


def test_a_session_from_elsewhere_is_found_by_its_history_and_only_for_its_user(connect, db):
    agent, client = connect("A1", "A2", "A3", "A4", "Other.")
    for question in ("Q1", "Q2"):
        agent.send(question, session_id="s", user_id="ada")
    messages = [user("Q1"), assistant("A1"), user("Q2"), assistant("A2"), user("Q3")]
    assert ask(client, messages, user="ada")[1]["sessionId"] == "s"
    messages += [assistant("A3"), user("Q4")]
    agent.sessions.fork("s", user_id="ada", new_id="copy")
    agent.sessions.delete("s", user_id="ada")
    assert ask(client, messages, user="ada")[1]["sessionId"] == "copy"
    assert ask(client, messages, user="bo")[1]["sessionId"] != "copy"
    for each in ("ada", "bo"):
        agent.sessions.forget_user(each)
    assert not agent.setup.store.db.query("SELECT * FROM histories")


def test_a_reply_that_was_cut_off_does_not_lose_the_session(connect):
    bill, _ = billing()
    agent, client = connect(call("bill", customer_name="Ada"), *[ModelError("Down.")] * 2, "Here.", tools=[bill])
    notice, first = ask(client, [user("Bill Ada")])
    messages = [user("Bill Ada"), assistant(notice)]
    for question in ("A story?", "Another?"):
        with pytest.raises(openai.APIError):
            ask(client, [*messages, user(question)])
        messages += [user(question), assistant("Once upon")]
    assert ask(client, [*messages, user("Hello?")])[1]["sessionId"] == first["sessionId"]
    assert "Once upon" not in text_of(agent.script.requests[-1])


def test_a_reply_that_quotes_a_notice_is_only_text(connect):
    quote = "Your message was not passed on. This needs your decision before it can go on:"
    _, client = connect(quote, "Yes.")
    first = ask(client, [user("Quote it")])[1]
    assert ask(client, [user("Quote it"), assistant(quote), user("Sure?")])[1]["sessionId"] == first["sessionId"]


@pytest.mark.parametrize(
    "naming",
    [
        lambda name: {"extra_headers": {"X-OpenWebUI-User-Id": name}},
        lambda name: {"safety_identifier": name},
        lambda name: {"user": name, "safety_identifier": "shared"},
    ],
)
def test_each_account_of_a_front_end_is_a_user_of_its_own(connect, naming):
    agent, client = connect("Noted.", "Noted.")
    for name in ("alice", "bob"):
        ask(client, [user(f"I am {name}")], **naming(name))
    titles = [[each.title for each in agent.sessions.list(user_id=name)] for name in ("alice", "bob", "default")]
    assert titles == [["I am alice"], ["I am bob"], []]


def test_conversations_that_begin_alike_do_not_mix(connect, gate):  # noqa: F811
    agent, client = connect("Hello.", "Hello.", gate.reply, "Other.")
    start = [user("Hi"), assistant("Hello.")]
    ask(client, start[:1], user="ada")
    ask(client, start[:1], user="bo")
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(ask, client, [*start, user("Left")], user="ada")
        until(lambda: len(agent.script.requests) == 3)
        quick = ask(client, [*start, user("Right")], user="ada")[1]
        gate.set()
    assert transcript(agent, slow.result()[1], "ada") == ["Hi", "Hello.", "Left", "Late."]
    assert transcript(agent, quick, "ada") == ["Hi", "Hello.", "Right", "Other."]
    assert [each.turns for each in agent.sessions.list(user_id="bo")] == [1]


@pytest.mark.parametrize(
    "naming",
    [
        {"extra_headers": {"X-Session-Id": "%E4%BC%9A"}},
        {"metadata": {"session_id": "会"}},
        {"extra_body": {"sessionId": "会"}},
    ],
)
def test_a_named_session_takes_only_the_last_message_once_it_exists(connect, naming):
    agent, client = connect("A2", "A3", "A4")
    messages = [user("Q1"), assistant("A1"), user("Q2")]
    ask(client, messages, **naming)
    ask(client, [*messages, assistant("A2"), user("Q3")], **naming)
    ask(client, [user("Q4")], **naming)
    assert transcript(agent, {"sessionId": "会"}) == ["Q1", "A1", "Q2", "A2", "Q3", "A3", "Q4", "A4"]


def test_typed_text_never_approves(connect, stream):
    bill, billed = billing()
    agent, client = connect(call("bill", customer_name="Ada"), "Not billed.", tools=[bill])
    notice, turn = ask(client, [user("Bill Ada")], stream)
    assert turn["status"] == "needs_approval"
    assert 'bill {"customer_name":"Ada"}' in notice
    ask(client, [user("Bill Ada"), assistant(notice), user("Yes, approve")], stream)
    (session,) = agent.sessions.list()
    assert (billed, session.pending, session.turns) == ([], [], 2)


def test_after_a_decision_the_conversation_goes_on_in_its_own_session(connect, stream):
    bill, billed = billing()
    asked = call("bill", customer_name="Ada")
    _, client = connect(asked, "Done.", "Welcome.", tools=[bill])
    notice, turn = ask(client, [user("Bill Ada")], stream)
    deciding = {"sessionId": turn["sessionId"], "decisions": [{"type": "approve"}]}
    ask(client, [user("Bill Ada")], stream)
    assert ask(client, [user("Bill Ada")], stream, extra_body=deciding)[0] == "Done."
    later = ask(client, [user("Bill Ada"), assistant(notice), user("Thanks")], stream)[1]
    assert (later["sessionId"], billed) == (turn["sessionId"], ["Ada"])


def test_a_retry_after_a_failure_does_not_run_the_tool_again(connect, stream):
    bill, billed = billing(approval=False)
    agent, client = connect("Hello.", call("bill", customer_name="Ada"), ModelError("Down."), "Done.", tools=[bill])
    ask(client, [user("Hi")])
    messages = [user("Hi"), assistant("Hello."), user("Bill Ada")]
    with pytest.raises(openai.APIError, match="Down"):
        ask(client, messages, stream)
    assert ask(client, messages, stream)[0] == "Done."
    assert (billed, len(agent.sessions.list())) == (["Ada"], 1)


def test_an_idempotency_key_returns_the_same_completion(connect):
    _, client = connect("A1", "A2", "A3")
    histories = [], [user("Q"), assistant("A1")], [user("Unknown"), assistant("Here")]
    for key, history in zip("abc", histories, strict=True):
        first, again = (ask(client, [*history, user("Q")], extra_headers={"Idempotency-Key": key}) for _ in "12")
        assert first == again


@pytest.mark.parametrize("own", ["Keep the books.", lambda context: "Keep the books."])
def test_a_clients_instructions_follow_the_agents_own(connect, own):
    agent, client = connect("Oui.", system_prompt=own)
    ask(client, [{"role": "system", "content": "Speak French."}, user("Hi")])
    assert "Keep the books.\n\nSpeak French." in agent.script.requests[0].messages[0].content


def test_what_the_agent_cannot_do_is_refused(connect, stream):
    agent, client = connect()
    image = user([{"type": "image_url", "image_url": {"url": "data:,"}}])
    wrong = (
        {"n": 2},
        {"extra_body": {"decisions": []}},
        {"metadata": {"session_id": 5}, "extra_body": {"decisions": []}},
    )
    for messages, options in [([], {}), ([assistant("Hi")], {}), ([image], {}), *(([user("Hi")], o) for o in wrong)]:
        with pytest.raises(openai.UnprocessableEntityError):
            ask(client, messages, stream, **options)
    assert agent.sessions.list() == []
