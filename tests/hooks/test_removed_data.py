"""What a hook removed from a call, a summary or structured data is stored nowhere."""

import json

import pytest
from pydantic import BaseModel

from support.guards import CARD, REDACT, Overhearing, assert_nowhere, hide, hook, on_disk, raising
from support.guided import NO_TOOL, needs, question, values
from support.sub_agents import DELEGATE, as_clerk
from turnkeeper import Stop, tool
from turnkeeper.testing import RawReply, call

IN_CALLS = hook(on_call=lambda name, args, ctx: json.loads(hide(json.dumps(args))))
THREAD = {"configurable": {"thread_id": "s"}}
NOTE = call("note", text=CARD)


def note(text: str, copies: int = 1) -> str:
    """Take a note."""
    return "Noted."


def served(agent):
    return repr(agent.sessions.trace("s")) + json.dumps(agent.sessions.export("s"))


@pytest.mark.parametrize(
    "replies",
    [
        [NOTE],
        [RawReply(f'<tool_call>{{"name": "note", "arguments": {{"text": "{CARD}"}}}}</tool_call>')],
        [RawReply(calls=(call("Note", Text=CARD, copies="2"),), reasoning=f"I will note {CARD}.")],
        [call("note", text=CARD, copies="many"), NOTE],
    ],
    ids=["native", "written as text", "repaired", "invalid at first"],
)
def test_arguments_from_before_on_call_are_nowhere(make_agent, replies):
    agent, handler = make_agent(*replies, "Done.", tools=[note], hooks=[IN_CALLS]), Overhearing()
    modes = ["messages", "updates", "values", "debug"]
    parts = list(agent.graph.stream({"messages": ["Note."]}, THREAD | {"callbacks": [handler]}, stream_mode=modes))
    assert agent.sessions.get("s").messages[-3].calls[0].args["text"] == "[card]"
    assert_nowhere(agent, served(agent), handler.heard, parts)


def test_nor_those_of_a_call_that_on_call_stopped(make_agent):
    agent = make_agent([NOTE, NOTE], tools=[note], hooks=[hook(on_call=raising(Stop("No cards.")))])
    assert agent.send("Note.", session_id="s").reply == "No cards."
    assert_nowhere(agent, served(agent))


def test_nor_those_of_a_sub_agent(make_agent):
    clerk = make_agent(NOTE, "Done.", tools=[note], db=":memory:")
    agent = make_agent(DELEGATE, "Done.", tools=[as_clerk(clerk)], hooks=[IN_CALLS])
    agent.send("Note.", session_id="s")
    assert "[card]" in served(agent)
    assert_nowhere(agent, served(agent))


def test_nor_those_of_an_edit(make_agent):
    agent = make_agent(call("note", text="a"), "Done.", tools=[tool(note, approval=True)], hooks=[IN_CALLS])
    agent.send("Note.", session_id="s")
    turn = agent.resume("s", decisions=[{"type": "edit", "edited_action": {"name": "note", "args": {"text": CARD}}}])
    assert turn.calls[0].args == {"text": "[card]"}
    assert_nowhere(agent, served(agent))


def test_nor_those_that_a_guided_round_asks_about(make_agent):
    script = needs("note"), "", json.dumps({"text": CARD}), "Done."
    agent, handler = make_agent(*script, tools=[note], hooks=[IN_CALLS], guidance="on"), Overhearing()
    turn = agent.send("Note my card.", session_id="s", callbacks=[handler])
    assert turn.calls[0].args == {"text": "[card]"}
    assert CARD not in on_disk() + served(agent) + repr(handler.heard)


def test_nor_those_of_a_call_that_guidance_holds_back(make_agent):
    script = NO_TOOL, NOTE, values(text=CARD), question("Shall I?")
    agent = make_agent(*script, tools=[note], hooks=[IN_CALLS], guidance="on")
    assert agent.send("My card, hm.", session_id="s").reply == "Shall I?"
    assert CARD not in on_disk() + served(agent)


def test_with_on_call_alone_a_reply_still_streams_and_is_traced(make_agent):
    *events, turn = make_agent("A longer answer.", tools=[note], hooks=[IN_CALLS]).stream("Hello.")
    assert len(events) > 1 and [each.text for each in turn.steps if each.kind == "model"] == ["A longer answer."]


def test_the_summary_passes_on_reply(make_agent):
    agent = make_agent(*[f"<summary>The card is {CARD}.</summary>"] * 8, hooks=[REDACT], keep_turns=1, fold_turns=1)
    for _ in range(3):
        agent.send("Hello.", session_id="s")
    assert "[card]" in agent.sessions.get("s").summary
    assert_nowhere(agent, served(agent))


@pytest.mark.parametrize("written", [lambda data: data, json.dumps], ids=["as data", "as text"])
def test_a_hook_sees_the_text_inside_a_result(make_agent, written):
    secret = 'pa"ss\\word\n密码'
    found = tool(lambda: written({"a": [f"is {secret}", 1.5], secret: int(CARD)}), name="find", description="Find.")
    guard = hook(on_result=lambda name, text, ctx: hide(text).replace(secret, '"gone"'))
    turn = make_agent(call("find"), "Done.", tools=[found], hooks=[guard]).send("Find.")
    assert json.loads(turn.calls[0].result) == {"a": ['is "gone"', 1.5], '"gone"': "[card]"}


@pytest.mark.parametrize(
    "replies", [['{"text": "a\\nb", "n": 2}'], ["Here.", '```json\n{"text": "a\\nb", "n": 2}\n```']]
)
def test_a_hook_cannot_break_a_structured_output(make_agent, replies):
    class Found(BaseModel):
        text: str
        n: int

    guard = hook(on_reply=lambda text, ctx: text.replace("a\nb", "x") + ' ("checked")')
    assert make_agent(*replies, hooks=[guard]).send("Go.", output=Found).output == Found(text='x ("checked")', n=2)
