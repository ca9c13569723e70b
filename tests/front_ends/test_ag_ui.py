"""AG-UI's `HttpAgent`, which checks the order and form of every event."""

import json
import uuid

import pytest
from langgraph.types import interrupt
from test_progress import BESIDE, plain
from test_server import billing
from test_server_files import making

from support.images import RED, encoded, seen
from turnkeeper import File, ModelError, tool
from turnkeeper.testing import RawReply, call

from .conftest import ClientError

pytestmark = pytest.mark.slow
BILL = call("bill", customer_name="Ada")


def run(js, content=None, *answers):
    """The run's new messages, as texts and calls. Each answer is for one interrupt, in order; None cancels it."""
    entries = [{"status": "cancelled"} if each is None else {"status": "resolved", "payload": each} for each in answers]
    if content:
        js(f"agent.addMessage({json.dumps({'id': str(uuid.uuid4()), 'role': 'user', 'content': content})})")
    messages = js(f"""
        const asked = agent.pendingInterrupts;
        const resume = {json.dumps(entries)}.map((each, index) => ({{ ...each, interruptId: asked[index].id }}));
        const onRunErrorEvent = ({{ event }}) => void (scope.failure = event);
        return (await agent.runAgent({{ resume }}, {{ onRunErrorEvent }})).newMessages;
    """)
    return [each.get("content") or [made["function"] for made in each["toolCalls"]] for each in messages]


def test_a_conversation_with_an_image_and_each_kind_of_decision(connect, make_agent):
    bill, billed = billing()
    three = RawReply("One moment.", tuple(call("bill", customer_name=name) for name in ("Ada", "Bo", "Cy")))
    agent = make_agent("红色。", three, "Two billed.", BILL, "As you wish.", tools=[bill])
    js = connect(agent, user=lambda request: "ann")
    image = {"type": "image", "source": {"type": "data", "value": encoded(RED), "mimeType": "image/png"}}
    assert run(js, [{"type": "text", "text": "Its colour?"}, image]) == ["红色。"]
    assert seen(agent.script.requests[0]) == [RED]

    text, calls = run(js, "Bill them")
    assert text == "One moment." and calls[0] == {"name": "bill", "arguments": '{"customer_name":"Ada"}'}
    assert [each["reason"] for each in js("return agent.pendingInterrupts")] == ["tool_call"] * 3
    with pytest.raises(ClientError, match="422"):
        run(js, None, {"approved": True}, {"approved": True, "args": {}}, None)
    edit = {"approved": True, "editedArgs": {"customer_name": "Di"}}
    *results, reply = run(js, None, {"approved": True}, edit, {"approved": False})
    assert (len(results), reply, billed) == (3, "Two billed.", ["Ada", "Di"])

    run(js, "Ada again")
    assert run(js, "No, leave it", None)[-1] == "As you wish."
    assert (billed, js("return agent.pendingInterrupts")) == (["Ada", "Di"], [])


def test_a_question_is_answered_and_a_turn_that_failed_is_finished_by_running_again(connect, make_agent):
    def ask() -> str:
        """Ask for a colour."""
        return interrupt("Which colour?")

    js = connect(make_agent(ModelError("Down."), call("ask"), "Red it is.", tools=[ask]))
    assert run(js, "Paint it") == []
    assert js("return [failure.code, failure.message]") == ["model_error", "Down."]
    run(js)
    (asked,) = js("return agent.pendingInterrupts")
    assert (asked["reason"], asked["metadata"]["turnkeeper"]["question"]) == ("input_required", "Which colour?")
    assert run(js, None, "red") == ["red", "Red it is."]


def test_a_file_goes_in_and_one_comes_out(connect, make_agent):
    agent = making(make_agent, File("total.csv", "Total\n60\n"))
    js = connect(agent)
    source = {"type": "data", "value": encoded(b"Bakery"), "mimeType": "text/csv"}
    *_, made = run(js, [{"type": "document", "source": source, "metadata": {"filename": "a.csv"}}])
    assert (agent.sessions.file("s", "a.csv").text, made["name"]) == ("Bakery", "total.csv")
    assert js(f"return (await fetch(url + {json.dumps(made['url'])})).text()") == "Total\n60\n"


def test_running_again_from_a_message_replaces_its_turn(connect, make_agent):
    agent = make_agent(BESIDE, "Over.", "Again.", "Hello.", tools=[tool(plain, name="work")])
    js = connect(agent)
    assert run(js, "Go")[0] == "Let me look."
    js("agent.setMessages(agent.messages.slice(0, 1))")
    assert run(js) == ["Again."]
    js('agent.setMessages([{ ...agent.messages[0], content: "Hi" }])')
    assert run(js) == ["Hello."]
    assert [each.content for each in agent.sessions.get("s").messages] == ["Hi", "Hello."]
