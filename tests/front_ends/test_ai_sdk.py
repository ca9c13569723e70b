"""The AI SDK's `Chat`, which is the state behind `useChat`."""

import json

import pytest
from langgraph.types import interrupt
from test_progress import BESIDE, plain
from test_server import billing
from test_server_files import encoded, making
from test_server_sockets import gate  # noqa: F401

from support.images import RED, image_part, seen
from support.waiting import until
from turnkeeper import File, ModelError, OutcomeUnknown, tool
from turnkeeper.testing import RawReply, call

pytestmark = pytest.mark.slow
BILL = call("bill", customer_name="Ada")


def say(js, text):
    js(f"await chat.sendMessage({json.dumps({'text': text})})")
    return shown(js)


def answer(js, *responses):
    """Click each card's button, in order. The chat then sends the answers by itself."""
    js(f"""
        const before = chat.requests;
        const cards = chat.lastMessage.parts.filter((part) => part.state === "approval-requested");
        for (const [index, response] of {json.dumps(responses)}.entries())
            await chat.addToolApprovalResponse({{ id: cards[index].approval.id, ...response }});
        await until(() => chat.requests > before && ["ready", "error"].includes(chat.status));
    """)
    return shown(js)


def shown(js):
    """The last message's texts, and the type and state of its other parts."""
    parts = js("return chat.lastMessage.parts")
    return [part.get("text") or (part["type"], part.get("state")) for part in parts if part["type"] != "step-start"]


def test_a_conversation_with_calls_an_image_and_approvals(connect, make_agent):
    bill, billed = billing()
    both = RawReply("One moment.", (BILL, call("bill", customer_name="Bo")))
    agent = make_agent("你好。\u2028Hi.", call("missing"), both, "Billed Ada.", "Red.", tools=[bill])
    js = connect(agent, user=lambda request: "ann")
    assert say(js, "Hello") == ["你好。\u2028Hi."]
    assert say(js, "Bill both") == [
        ("tool-missing", "output-error"),
        "One moment.",
        *[("tool-bill", "approval-requested")] * 2,
    ]
    assert not billed
    decided = answer(js, {"approved": True}, {"approved": False, "reason": "Bo has paid."})
    assert decided[2:] == [("tool-bill", "output-available"), ("tool-bill", "output-denied"), "Billed Ada."]
    assert billed == ["Ada"] and "Bo has paid." in agent.script.requests[-1].messages[-1].content

    image = {"type": "file", "mediaType": "image/png", "url": image_part(RED)["image_url"]["url"]}
    js(f"await chat.sendMessage({json.dumps({'files': [image]})})")
    assert (shown(js), seen(agent.script.requests[-1])) == (["Red."], [RED])
    assert js("return [chat.messages.length, chat.requests, chat.lastMessage.metadata.turnkeeper.number]") == [6, 4, 3]


def test_a_call_that_may_have_run_and_a_question_are_asked_as_approvals(connect, make_agent):
    attempts = []

    @tool(approval=True)
    def paint() -> str:
        """Paint."""
        attempts.append(1)
        if len(attempts) == 1:
            raise OutcomeUnknown("The line dropped.")
        return interrupt("Which colour?")

    js = connect(make_agent(call("paint"), "Painted.", tools=[paint]))
    card = "return chat.lastMessage.parts.at(-1).approval.descriptor"
    say(js, "Paint it")
    assert answer(js, {"approved": True}) == [("tool-paint", "approval-requested")]
    assert js(card)["reason"] == "unknown_outcome"
    answer(js, {"approved": True})
    assert js(card)["question"] == "Which colour?"
    assert answer(js, {"approved": True, "reason": "red"}) == [("tool-paint", "output-available"), "Painted."]
    assert js("return chat.lastMessage.parts[1].output") == "red"


def test_a_sub_agents_call_is_approved_in_the_same_way(connect, make_agent):
    bill, billed = billing()
    clerk = make_agent(BILL, "Billed.", tools=[bill]).as_tool(name="clerk", description="Bills.")
    js = connect(make_agent(call("clerk", message="Bill Ada"), "Done.", tools=[clerk]))
    assert say(js, "Bill Ada") == [("tool-clerk", "input-available"), ("tool-bill", "approval-requested")]
    done = answer(js, {"approved": True})
    assert done == [("tool-clerk", "output-available"), ("tool-bill", "output-available"), "Done."]
    assert billed == ["Ada"]


def test_an_approvers_call_gets_no_buttons_and_the_chat_comes_to_rest(connect, make_agent):
    bill, _ = billing()
    pay = tool(lambda: "Paid.", name="pay", description="Pay.", approver="supervisor")
    js = connect(make_agent([call("pay"), BILL], tools=[bill, pay]))
    notice, card = say(js, "Both")
    assert "supervisor" in notice and card == ("tool-bill", "approval-requested")
    assert "supervisor" in answer(js, {"approved": True})[-1]
    assert js("return chat.requests") == 2


def test_regenerate_finishes_a_turn_that_failed_and_replaces_one_that_has_its_reply(connect, make_agent):
    bill, billed = billing(approval=False)
    agent = make_agent(BILL, ModelError("Down."), "Done.", "Billed already.", "Bye.", "Hello.", tools=[bill])
    js = connect(agent)
    say(js, "Bill Ada")
    assert js("return [chat.status, chat.error.message]") == ["error", "Down."]
    js("await chat.regenerate()")
    assert set(shown(js)) == {("tool-bill", "output-available"), "Done."}
    js("await chat.regenerate()")
    assert (shown(js), billed, agent.sessions.get("s").turns) == (["Billed already."], ["Ada"], 1)
    say(js, "Thanks")
    js('await chat.sendMessage({ text: "Hi", messageId: chat.messages[0].id })')
    assert [each.content for each in agent.sessions.get("s").messages] == ["Hi", "Hello."]
    assert js("return chat.messages.length") == 2


def test_text_beside_a_call_stays_and_progress_is_transient(connect, make_agent):
    agent = make_agent(BESIDE, "Over.", tools=[tool(plain, name="work")])
    js = connect(agent)
    js("scope.seen = []; chat.onData = (part) => scope.seen.push(part.data.data)")
    say(js, "Go")
    assert (shown(js), js("return seen")) == (
        ["Let me look.", ("tool-work", "output-available"), "Over."],
        ["Half way"],
    )


def test_stop_ends_the_turn_unless_it_is_to_keep_running_for_a_reloaded_page(connect, make_agent, gate):  # noqa: F811
    bill, _ = billing(approval=False)
    agent = make_agent(BILL, gate.reply, BILL, gate.reply, tools=[bill])
    js = connect(agent)
    billed = 'await until(() => chat.lastMessage?.parts.some((part) => part.state === "output-available"));'
    js(f'await chat.resumeStream(); chat.sendMessage({{ text: "One" }}); {billed}')
    until(lambda: len(agent.script.requests) == 2)
    js("await chat.stop()")
    until(lambda: not agent.sessions.is_running("s"))

    js(f'chat = newChat("?keepRunning=true"); chat.sendMessage({{ text: "Two" }}); {billed} await chat.stop()')
    js(f"chat = newChat(); chat.resumeStream(); {billed}")
    gate.set()
    js('await until(() => chat.status === "ready")')
    assert shown(js) == [("tool-bill", "output-available"), "Late."]
    assert [agent.sessions.turn("s", turn=number).reply for number in (1, 2)] == ["", "Late."]


def test_a_file_goes_in_and_one_comes_out(connect, make_agent):
    agent = making(make_agent, File("总计 #1.csv", "Total\n60\n"))
    js = connect(agent)
    sent = {"type": "file", "filename": "a.csv", "mediaType": "text/csv", "url": f"data:;base64,{encoded(b'Bakery')}"}
    js(f"await chat.sendMessage({json.dumps({'text': 'Add it up', 'files': [sent]})})")
    assert agent.sessions.file("s", "a.csv").text == "Bakery"
    (part,) = js('return chat.lastMessage.parts.filter((part) => part.type === "file")')
    assert part["providerMetadata"]["turnkeeper"]["name"] == "总计 #1.csv"
    assert js(f"return (await fetch(url + {json.dumps(part['url'])})).text()") == "Total\n60\n"
