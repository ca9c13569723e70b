"""A call happens once, as it was shown, in the setting that it began in."""

import asyncio
import itertools
import os
import sqlite3
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest
from fastapi.testclient import TestClient
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.types import Command, interrupt
from pydantic import AfterValidator, BaseModel, Field, ValidationError
from soak_moves import Desk

from support.history import assert_valid, text_of
from support.model_server import calls
from support.sub_agents import DELEGATE, as_clerk
from turnkeeper import ConfigError, Hooks, InvalidDecision, InvalidInput, OutcomeUnknown, Stop, tool
from turnkeeper.server import create_app
from turnkeeper.testing import RawReply, call

CONFIG = {"configurable": {"thread_id": "s"}}
APPROVE, MARIA = {"type": "approve"}, {"type": "approve", "by": "maria"}
REFUND = call("refund", amount=5)


class Killed(BaseException):
    """Leaves the turn where it is, with nothing recorded about the call."""


def edit(name, **args):
    return {"type": "edit", "edited_action": {"name": name, "args": args}}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def refund(ran):
    """`refund(*errors, **policy)`: a tool that raises these, one a run, after its effect."""

    def make(*errors, **policy):
        errors = list(errors)

        def refund(amount: int) -> str:
            """Refund."""
            ran.append(amount)
            if errors:
                raise errors.pop(0)
            return "Refunded."

        return tool(refund, **policy)

    return make


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_of_moves_repeats_an_effect_or_changes_its_arguments(db, seed):
    desk = Desk(db, seed)
    desk.play(60)
    assert desk.effects and desk.seen["crashes in mid-turn"] and desk.seen["cards for unknown_outcome"]


# A decision belongs to one asking


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("decision", [APPROVE, edit("refund", amount=5)])
def test_a_decision_sent_again_does_not_approve_the_repeat(make_agent, refund, ran, decision, nested):
    agent = make_agent(REFUND, "Done.", tools=[refund(OutcomeUnknown(), approval=True)])
    agent = make_agent(DELEGATE, "Done.", tools=[as_clerk(agent)]) if nested else agent
    (first,) = agent.send("Refund.", session_id="s").pending
    (second,) = agent.resume("s", decisions=[decision | {"call_id": first.id}]).pending
    with pytest.raises(InvalidDecision, match="new id"):
        agent.resume("s", decisions=[decision | {"call_id": first.id}])
    assert (second.reason, ran) == ("unknown_outcome", [5])
    assert (agent.resume("s", decisions=[decision | {"call_id": second.id}]).reply, ran) == ("Done.", [5, 5])


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("decision", [APPROVE, edit("refund", amount=5)])
@pytest.mark.parametrize("repeat", ["outcome unknown", "called again", "another call's outcome unknown"])
def test_a_decision_with_no_id_sent_again_approves_no_repeat(make_agent, refund, ran, decision, nested, repeat):
    script, tools = {
        "outcome unknown": ([REFUND], [refund(OutcomeUnknown(), approval=True)]),
        "called again": ([REFUND, REFUND], [refund(approval=True)]),
        "another call's outcome unknown": (
            [REFUND, call("credit", amount=1)],
            [refund(approval=True), refund(OutcomeUnknown(), name="credit")],
        ),
    }[repeat]
    agent = make_agent(*script, "Done.", tools=tools)
    agent = make_agent(DELEGATE, "Done.", tools=[as_clerk(agent)]) if nested else agent
    agent.send("Refund.", session_id="s")
    (second,) = agent.resume("s", decisions=[decision]).pending
    before = list(ran)
    with pytest.raises(InvalidDecision, match="call_id"):
        agent.resume("s", decisions=[decision])
    with pytest.raises(ValidationError, match="call_id"):
        agent.graph.invoke(Command(resume={"decisions": [decision]}), CONFIG)
    assert ran == before
    assert agent.resume("s", decisions=[APPROVE | {"call_id": second.id}]).reply == "Done."
    assert len(ran) == len(before) + 1


def test_a_second_delegation_of_an_approved_call_is_a_repeat(make_agent, refund, ran):
    clerk = make_agent(REFUND, "Done.", REFUND, tools=[refund(approval=True)])
    agent = make_agent(DELEGATE, DELEGATE, tools=[as_clerk(clerk)])
    agent.send("Refund.", session_id="s")
    agent.resume("s", decisions=[APPROVE])
    with pytest.raises(InvalidDecision, match="call_id"):
        agent.resume("s", decisions=[APPROVE])
    assert ran == [5]


def test_an_approvers_request_with_no_id_sent_again_approves_no_repeat(make_agent, refund, ran):
    agent = make_agent(REFUND, REFUND, tools=[refund(approver="boss")])
    agent.send("Refund.", session_id="s")
    client = TestClient(create_app(agent, user=lambda request: "maria", roles=lambda request, user: ["boss"]))
    answers = [client.post("/v1/sessions/s/resume", json={"decisions": [APPROVE]}) for _ in range(2)]
    assert ([each.is_success for each in answers], ran) == ([True, False], [5])


def test_a_decision_needs_no_id_where_it_cannot_be_an_earlier_one_approving_a_repeat(make_agent, refund, ran):
    tools = [refund(approval=True), refund(OutcomeUnknown(), name="credit")]
    agent = make_agent(
        call("credit", amount=1), REFUND, call("refund", amount=6), "Done.", REFUND, "Done.", tools=tools
    )
    for message in ("Pay them all.", "Once more."):
        turn = agent.send(message, session_id="s")
        while turn.pending:
            turn = agent.resume("s", decisions=[APPROVE])
    assert ran == [1, 1, 5, 6, 5]


def test_an_edit_to_another_tool_sent_again_does_not_approve_that_tool(make_agent, refund, ran):
    agent = make_agent(REFUND, tools=[refund(approval=True), refund(name="wire", approval=True)])
    decisions = [edit("wire", amount=5) | {"call_id": agent.send("Refund.", session_id="s").pending[0].id}]
    assert agent.resume("s", decisions=decisions).pending[0].name == "wire"
    with pytest.raises(InvalidDecision):
        agent.resume("s", decisions=decisions)
    assert not ran


def test_a_decision_goes_straight_to_the_interrupt(make_agent, refund):
    asked = []
    agent = make_agent(REFUND, "Done.", tools=[refund(approval=lambda amount: not asked.append(amount))])
    agent.send("Refund.", session_id="s")
    before = len(asked), len(list(agent.graph.get_state_history(CONFIG)))
    agent.resume("s", decisions=[APPROVE])
    assert (len(asked), len(list(agent.graph.get_state_history(CONFIG))) - 1) == before


# A copy never repeats a side effect by itself


def test_a_fork_closes_every_open_side_effect_of_the_round(make_agent, refund, ran, db):
    look = tool(lambda: "Seen.", name="look", description="Look.", idempotent=True)
    made = [call("credit", amount=1), REFUND, call("look")]
    agent = make_agent(made, "Left.", "Done.", tools=[refund(name="credit"), refund(approver="boss"), look])
    agent.send("Refund.", session_id="s")
    fork = agent.sessions.fork("s")
    assert [each.id for each in agent.sessions.waiting()] == ["s"]
    assert ([each.status for each in agent.resume(fork.id).calls], ran) == (["rejected", "rejected", "ok"], [])
    assert (agent.resume("s", decisions=[MARIA]).reply, ran) == ("Done.", [1, 5])


def test_a_fork_closes_a_call_that_had_begun_as_unknown(make_agent, refund, ran):
    clerk = make_agent(REFUND, tools=[refund(OutcomeUnknown())])
    agent = make_agent(DELEGATE, "Perhaps.", tools=[as_clerk(clerk)])
    agent.send("Refund.", session_id="s")
    (made,) = agent.resume(agent.sessions.fork("s").id).calls
    assert (made.status, ran) == ("unknown", [5]) and 'refund {"amount":5}: unknown' in made.result


def test_a_copied_thread_closes_its_waiting_call(make_agent, refund, ran):
    agent = make_agent(REFUND, "Left.", tools=[refund(approval=True)])
    agent.send("Refund.", session_id="s")
    agent.graph.checkpointer.copy_thread("s", "copy")
    agent.graph.invoke(Command(resume={"decisions": [APPROVE]}), {"configurable": {"thread_id": "copy"}})
    assert not ran and agent.sessions.get("copy").messages[1].calls[0].status == "rejected"


def test_in_a_loaded_file_every_open_side_effect_waits_and_is_marked(make_agent, refund, ran):
    agent = make_agent(
        [call("credit", amount=1), REFUND], "Done.", tools=[refund(name="credit"), refund(approval=True)]
    )
    assert [each.in_copy for each in agent.send("Refund.", session_id="s").pending] == [False]
    pending = agent.sessions.load(agent.sessions.export("s"), session_id="copy").pending
    assert [(each.name, each.in_copy, "copy" in each.description) for each in pending] == [
        ("credit", True, True),
        ("refund", True, True),
    ]
    agent.resume("copy", decisions=[{"type": "reject"}, APPROVE])
    assert ran == [5]


def test_a_later_call_in_a_fork_is_marked_too(make_agent, refund):
    agent = make_agent(REFUND, REFUND, tools=[refund(approver="boss")])
    agent.send("Refund.", session_id="s")
    agent.send("Refund.", session_id=agent.sessions.fork("s", turn=0).id)
    assert [each.pending[0].in_copy for each in agent.sessions.waiting()] == [False, True]


@pytest.mark.parametrize("earlier", [[], ["Hi.", "Hello."]])
def test_a_chat_request_sent_again_finds_its_waiting_call(make_agent, refund, earlier):
    agent = make_agent(*earlier[1:], REFUND, tools=[refund(approver="boss")])
    client = TestClient(create_app(agent, user=lambda request: "ann"))
    for said in [earlier[:1]] * bool(earlier) + [[*earlier, "Refund."]] * 2:
        messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(said)]
        assert client.post("/v1/chat/completions", json={"messages": messages}).status_code == 200
    assert len(agent.sessions.waiting()) == 1


def test_a_refused_message_leaves_an_empty_copy(make_agent):
    agent = make_agent("Hello.", context_tokens=1024)  # Too small to take a long message as a file.
    agent.send("Hi.", session_id="s")
    for copy in (agent.sessions.fork("s", turn=0), agent.sessions.load({"history": []})):
        with pytest.raises(InvalidInput):
            agent.send("long " * 5000, session_id=copy.id)
        assert agent.sessions.get(copy.id).turns == 0


# What is approved is what runs


@pytest.fixture
def wire(ran):
    """Its validator must not be applied twice, and one default differs each time."""
    serial = itertools.count(1)

    @tool(approval=True)
    def wire(
        cents: Annotated[int, AfterValidator(lambda euros: euros * 100)],
        reference: Annotated[int, Field(default_factory=serial.__next__)],
        close: bool = True,
    ) -> str:
        """Wire."""
        ran.append({"cents": cents, "reference": reference, "close": close})
        return "Wired."

    return wire


def test_the_card_shows_the_values_that_run(make_agent, wire, ran):
    agent = make_agent(call("wire", cents=3), "Done.", tools=[wire])
    (shown,) = agent.send("Wire.", session_id="s").pending
    assert agent.resume("s").pending == [shown]
    agent.resume("s", decisions=[APPROVE | {"args": shown.args}])
    assert ran == [shown.args] and (shown.args["cents"], shown.args["close"]) == (300, True)


def test_an_edit_leaves_the_other_values_as_they_were_shown(make_agent, wire, ran):
    agent = make_agent(call("wire", cents=3), "Done.", tools=[wire])
    edited = agent.send("Wire.", session_id="s").pending[0].args | {"close": False}
    agent.resume("s", decisions=[edit("wire", **edited)])
    assert ran == [edited]


def test_an_edit_that_a_validator_changes_is_asked_about_again(make_agent, wire, ran):
    agent = make_agent(call("wire", cents=3), "Done.", tools=[wire])
    agent.send("Wire.", session_id="s")
    (shown,) = agent.resume("s", decisions=[edit("wire", cents=200)]).pending
    assert (shown.args["cents"], ran) == (20_000, [])
    agent.resume("s", decisions=[APPROVE])
    assert ran == [shown.args]


def test_a_tool_that_has_gained_a_parameter_since_is_asked_about_again(make_agent, refund, ran):
    def newer(amount: int, close: bool = True) -> str:
        ran.append(close)

    make_agent(REFUND, tools=[refund(approval=True)]).send("Refund.", session_id="s")
    turn = make_agent(tools=[tool(newer, name="refund", approval=True)]).resume("s", decisions=[APPROVE])
    assert (turn.pending[0].args, ran) == ({"amount": 5, "close": True}, [])


def test_only_the_allowed_decisions_are_offered_and_taken(make_agent, refund, ran):
    config = {"allowed_decisions": ["approve", "reject", "respond"], "description": "Check the order first."}
    agent = make_agent(REFUND, "Done.", tools=[refund()], approval={"refund": config})
    (asked,) = agent.graph.invoke({"messages": [("user", "Refund.")]}, CONFIG)["__interrupt__"]
    (pending,) = agent.sessions.get("s").pending
    assert asked.value["review_configs"][0]["allowed_decisions"] == pending.allowed_decisions == ["approve", "reject"]
    assert pending.description == "Check the order first."
    with pytest.raises(InvalidDecision, match="approve, reject"):
        agent.resume("s", decisions=[edit("refund", amount=9999)])
    assert (agent.resume("s", decisions=[APPROVE]).reply, ran) == ("Done.", [5])


@pytest.mark.parametrize(
    "config",
    [{}, {"allowed_decisions": []}, {"allowed_decisions": ["aprove"]}, {"allowed_decisions": ["edit"], "when": bool}],
)
def test_an_approval_that_cannot_be_honoured_is_refused(make_agent, refund, config):
    with pytest.raises(ConfigError, match="allowed_decisions"):
        make_agent(tools=[refund()], approval={"refund": config})


@pytest.mark.parametrize("nested", [False, True])
def test_an_error_does_not_name_a_withheld_tool(make_agent, refund, nested):
    agent = make_agent(REFUND, tools=[refund(approval=True), refund(name="staff_only", when=lambda ctx: False)])
    agent = make_agent(DELEGATE, tools=[as_clerk(agent)]) if nested else agent
    agent.send("Refund.", session_id="s")
    errors = set()
    for name in ("staff_only", "no_such_tool"):
        with pytest.raises(InvalidDecision) as refusal:
            agent.resume("s", decisions=[edit(name, amount="lots")])
        errors.add(str(refusal.value))
    assert len(errors) == 1 and "staff_only" not in errors.pop()


# A pause changes nothing about the turn


@pytest.mark.parametrize("direct", [False, True])
def test_a_turn_ends_on_the_model_and_prompt_that_it_began_with(make_agent, model_server, refund, direct):
    model_server.default = lambda body: "Done." if body["messages"][-1]["role"] == "tool" else calls("refund", amount=5)
    options = {"model": "openai/cloud", "system_prompt": "Global.", "tools": [refund(approval=True)]}
    make_agent(**options).send("Refund.", session_id="s", model="openai/private", system_prompt="Tenant.")
    agent = make_agent(**options)
    if direct:
        agent.graph.invoke(Command(resume={"decisions": [APPROVE]}), CONFIG)
    else:
        agent.resume("s", decisions=[APPROVE])
    agent.send("Another.", session_id="s")
    steps = [step.details for turn in agent.sessions.trace("s") for step in turn.steps if step.kind == "model"]
    sent = [(each["model"], each["request"]["messages"][0]["content"][:7]) for each in steps]
    assert sent == [("openai/private", "Tenant.")] * 2 + [("openai/cloud", "Global.")]


@pytest.mark.parametrize(("resumed", "status"), [({}, "max_rounds"), ({"max_rounds": 3}, "answered")])
def test_a_turn_keeps_its_round_limit_unless_the_resume_gives_another(make_agent, refund, resumed, status):
    agent = make_agent(REFUND, "Done.", tools=[refund(approval=True)])
    agent.send("Refund.", session_id="s", max_rounds=1)
    assert agent.resume("s", decisions=[APPROVE], **resumed).status == status


class Receipt(BaseModel):
    amount: int


@pytest.mark.parametrize("option", [{"deps": "tenant"}, {"output": Receipt}], ids=str)
def test_what_cannot_be_stored_must_be_passed_again(make_agent, refund, ran, option):
    agent = make_agent(REFUND, '{"amount": 5}', tools=[refund(approval=True)], deps="house")
    pending = agent.send("Refund.", session_id="s", **option).pending
    with pytest.raises(InvalidInput, match=f"Pass {next(iter(option))} again"):
        agent.resume("s", decisions=[APPROVE])
    with pytest.raises(InvalidInput):
        agent.graph.invoke(Command(resume={"decisions": [APPROVE]}), CONFIG)
    assert (agent.resume("s").pending, ran) == (pending, [])
    turn = agent.resume("s", decisions=[APPROVE], **option)
    assert ran == [5] and turn.output == (Receipt(amount=5) if "output" in option else None)


def test_a_file_cannot_choose_the_prompt_nor_lose_it(make_agent, refund):
    agent = make_agent(REFUND, "Done.", tools=[refund(approval=True)])
    agent.send("Refund.", session_id="s", system_prompt="From the file.")
    agent.sessions.load(agent.sessions.export("s"), session_id="copy")
    with pytest.raises(InvalidInput, match="system_prompt"):
        agent.resume("copy", decisions=[APPROVE])
    agent.resume("copy", decisions=[APPROVE], system_prompt="Ours.")
    assert "From the file." not in text_of(agent.script.requests[-1])


@pytest.mark.parametrize(("days", "told"), [(0, False), (4, True)])
def test_after_a_long_wait_the_model_knows_the_date(make_agent, refund, days, told):
    now = [datetime(2026, 3, 2, 12, tzinfo=UTC)]
    agent = make_agent(REFUND, "Done.", tools=[refund(approval=True)], clock=lambda: now[0])
    agent.send("Refund.", session_id="s")
    now[0] += timedelta(days=days)
    turn = agent.resume("s", decisions=[APPROVE])
    assert ("Friday 2026-03-06" in agent.script.requests[-1].messages[-1].content) == told
    assert turn.calls[0].result == "Refunded."


@pytest.mark.parametrize("nested", [False, True])
def test_none_is_an_answer(make_agent, ran, nested):
    def ask() -> None:
        """Ask."""
        ran.append([interrupt("A coupon?"), interrupt("A note?")])

    agent = make_agent(call("ask"), "Done.", tools=[ask])
    agent = make_agent(DELEGATE, "Done.", tools=[as_clerk(agent)]) if nested else agent
    agent.send("Buy.", session_id="s")
    assert agent.resume("s").pending[0].question == "A coupon?"
    assert agent.resume("s", answer=None).pending[0].question == "A note?"
    client = TestClient(create_app(agent, user=lambda request: "default"))
    assert client.post("/v1/sessions/s/resume", json={}).json()["status"] == "needs_approval"
    assert client.post("/v1/sessions/s/resume", json={"answer": None}).json()["reply"] == "Done."
    assert ran == [[None, None]]


# A guard reaches through delegation


@pytest.mark.parametrize("rule", [True, lambda amount: amount > 1, {"allowed_decisions": ["approve"]}])
def test_a_parents_approval_reaches_its_sub_agents_at_every_depth(make_agent, refund, ran, rule):
    inner = make_agent(REFUND, "Done.", tools=[refund()], approval={"refund": False})
    middle = make_agent(DELEGATE, "Done.", tools=[as_clerk(inner)])
    agent = make_agent(DELEGATE, "Done.", tools=[as_clerk(middle)], approval={"refund": rule})
    assert ([each.name for each in agent.send("Refund.", session_id="s").pending], ran) == (["refund"], [])
    assert (agent.resume("s", decisions=[APPROVE]).reply, ran) == ("Done.", [5])


def test_a_parent_cannot_lift_its_sub_agents_approval(make_agent, refund):
    clerk = make_agent(REFUND, tools=[refund(approval=True)])
    assert make_agent(DELEGATE, tools=[as_clerk(clerk)], approval={"refund": False}).send("Refund.").pending


@pytest.mark.parametrize(
    ("ending", "told"),
    [("stop", "stopped"), ("rounds", "limit of rounds"), ("length", "cut off"), ("refusal", "declined")],
)
def test_however_a_sub_agent_ends_its_parent_hears_how_and_what_ran(make_agent, refund, ran, ending, told):
    class Quota(Hooks):
        def on_request(self, usage, ctx):
            if ending == "stop" and usage.requests == 2:
                raise Stop("No more today.")

    last = RawReply("So far", finish_reason=ending)
    clerk = make_agent(REFUND, last, tools=[refund()], max_rounds=1 if ending == "rounds" else 5)
    (made,) = make_agent(DELEGATE, "Done.", tools=[as_clerk(clerk)], hooks=[Quota()]).send("Refund.").calls
    assert told in made.result and 'refund {"amount":5}: ok' in made.result


# A waiting call cannot get lost


@pytest.mark.parametrize("nested", [False, True])
def test_a_call_cut_off_after_its_approval_is_back_in_the_queue(make_agent, refund, ran, db, nested):
    agent = make_agent(REFUND, "Done.", tools=[refund(Killed(), approver="boss")])
    agent = make_agent(DELEGATE, "Done.", tools=[as_clerk(agent)]) if nested else agent
    agent.send("Refund.", session_id="s")
    with pytest.raises(Killed):
        agent.resume("s", decisions=[MARIA])
    ((pending,),) = [each.pending for each in agent.sessions.waiting(approver="boss")]
    assert (pending.reason, agent.sessions.expire(0)) == ("unknown_outcome", [])
    for _ in range(2):  # A client that sends its decision again has not seen the warning.
        with pytest.raises(InvalidDecision, match="may already have happened"):
            agent.resume("s", decisions=[MARIA])
    assert (agent.resume("s", decisions=[MARIA | {"call_id": pending.id}]).reply, ran) == ("Done.", [5, 5])


def test_an_approved_call_that_never_started_can_still_be_rejected(make_agent, refund, ran):
    agent = make_agent(
        [call("credit", amount=1), REFUND], "Done.", tools=[refund(Killed(), name="credit"), refund(approver="boss")]
    )
    agent.send("Refund.", session_id="s")
    with pytest.raises(Killed):
        agent.resume("s", decisions=[MARIA])
    assert [each.pending[0].reason for each in agent.sessions.waiting()] == ["approval"]
    agent.resume("s", decisions=[{"type": "reject", "by": "maria"}])
    assert (agent.resume("s", decisions=[{"type": "reject"}]).reply, ran) == ("Done.", [1])


@pytest.mark.parametrize("direct", [False, True])
def test_a_call_that_is_running_is_in_no_queue(make_agent, direct):
    @tool(approver="boss")
    def refund(amount: int) -> list:
        """Refund."""
        return agent.sessions.waiting() + agent.sessions.get("s").pending

    agent = make_agent(REFUND, "Done.", tools=[refund])
    agent.send("Refund.", session_id="s")
    if direct:
        agent.graph.invoke(Command(resume={"decisions": [MARIA]}), CONFIG)
    else:
        agent.resume("s", decisions=[MARIA])
    assert agent.sessions.get("s").messages[2].content == "[]"


@pytest.mark.parametrize("direct", [False, True])
def test_a_message_is_kept_for_the_approver_and_costs_no_place(make_agent, refund, db, direct):
    class Redact(Hooks):
        def on_message(self, text, ctx):
            return text.replace("4111", "[card]")

    agent = make_agent(REFUND, REFUND, "Sorry.", tools=[refund(approver="boss")], hooks=[Redact()])
    for session_id in ("s", "later"):
        agent.send("Refund.", session_id=session_id)
    if direct:
        agent.graph.invoke({"messages": [("user", "Stop, not 4111!")]}, CONFIG)
    else:
        for _ in range(2):
            agent.send("Stop, not 4111!", session_id="s", request_id="r")
    queue = [(each.id, each.pending[0].messages) for each in agent.sessions.waiting()]
    assert queue == [("s", ["Stop, not [card]!"]), ("later", [])]
    agent.resume("s", decisions=[{"type": "reject", "by": "maria"}])
    assert "Stop, not [card]!" in text_of(agent.script.requests[-1])


@pytest.mark.parametrize("nested", [False, True])
def test_the_user_can_withdraw_a_call_that_waits_for_an_approver(make_agent, refund, ran, nested):
    agent = make_agent(REFUND, "Withdrawn.", tools=[refund(approver="boss")])
    agent = make_agent(DELEGATE, "Withdrawn.", tools=[as_clerk(agent)]) if nested else agent
    agent.send("Refund.", session_id="s")
    with pytest.raises(InvalidDecision, match="Only the session's user"):
        agent.resume("s", decisions=[{"type": "withdraw", "by": "maria"}])
    client = TestClient(create_app(agent, user=lambda request: "default", chat_only=True))
    turn = client.post("/v1/sessions/s/resume", json={"decisions": [{"type": "withdraw"}]}).json()
    assert (turn["reply"], agent.sessions.waiting(), ran) == ("Withdrawn.", [], [])
    agent.sessions.load(agent.sessions.export("s"), session_id="copy")


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("together", [False, True])
def test_the_user_can_withdraw_an_approved_call_that_waits_for_its_round(make_agent, refund, ran, nested, together):
    tools = [refund(approver="boss"), refund(name="credit", approval=True)]
    agent = make_agent([REFUND, call("credit", amount=1)], "Done.", tools=tools)
    agent = make_agent(DELEGATE, "Done.", tools=[as_clerk(agent)]) if nested else agent
    theirs, own = agent.send("Refund.", session_id="s").pending
    agent.resume("s", decisions=[MARIA | {"call_id": theirs.id}])
    withdrawal = {"type": "withdraw", "call_id": theirs.id}
    with pytest.raises(InvalidDecision, match="Only the session's user"):
        agent.resume("s", decisions=[withdrawal | {"by": "maria"}])
    if not together:
        assert agent.resume("s", decisions=[withdrawal]).pending == [own]
    assert (agent.resume("s", decisions=[withdrawal] * together + [APPROVE]).reply, ran) == ("Done.", [1])


def test_the_user_can_withdraw_an_approved_call_while_another_tool_asks_a_question(make_agent, refund, ran):
    ask = tool(lambda: ran.append(interrupt("A coupon?")), name="ask", description="Ask.")
    agent = make_agent([call("ask"), REFUND], "Done.", tools=[ask, refund(approver="boss")])
    (theirs,) = agent.send("Refund.", session_id="s").pending
    agent.resume("s", decisions=[MARIA])
    assert agent.resume("s", decisions=[{"type": "withdraw", "call_id": theirs.id}]).pending[0].reason == "question"
    assert (agent.resume("s", answer="No.").reply, ran) == ("Done.", ["No."])


def test_the_user_can_withdraw_an_approved_call_whose_run_died_before_it(make_agent, refund, ran):
    tools = [refund(Killed(), name="credit"), refund(approver="boss")]
    agent = make_agent([call("credit", amount=1), REFUND], "Done.", tools=tools)
    agent.send("Refund.", session_id="s")
    with pytest.raises(Killed):
        agent.resume("s", decisions=[MARIA])
    agent.resume("s", decisions=[{"type": "withdraw"}])
    assert (agent.resume("s", decisions=[{"type": "reject"}]).reply, ran) == ("Done.", [1])


def test_a_call_that_may_have_run_cannot_be_withdrawn(make_agent, refund):
    agent = make_agent(REFUND, tools=[refund(OutcomeUnknown(), approver="boss")])
    agent.send("Refund.", session_id="s")
    agent.resume("s", decisions=[MARIA])
    with pytest.raises(InvalidDecision, match="too late"):
        agent.resume("s", decisions=[{"type": "withdraw"}])


@pytest.mark.parametrize("direct", [False, True])
def test_an_appended_reply_leaves_the_call_waiting(make_agent, refund, ran, direct):
    agent = make_agent(REFUND, "Done.", tools=[refund(approval=True)])
    pending = agent.send("Refund.", session_id="s").pending
    agent.graph.update_state(CONFIG, {"messages": [AIMessage("One moment.")]})
    assert agent.sessions.get("s").pending == pending
    if direct:
        agent.graph.invoke(Command(resume={"decisions": [APPROVE]}), CONFIG)
    else:
        agent.resume("s", decisions=[APPROVE])
    assert ran == [5] and "One moment." in text_of(agent.script.requests[-1])
    assert_valid(agent.script.requests[-1].messages)


def test_a_turn_that_the_application_appends_is_not_the_users_refusal(make_agent, refund):
    agent = make_agent(REFUND, tools=[refund(approval=True)])
    agent.send("Refund.", session_id="s")
    agent.graph.update_state(CONFIG, {"messages": [HumanMessage("From the help desk.")]})
    (made,) = agent.sessions.get("s").messages[1].calls
    assert made.status == "rejected" and "user" not in made.result


def test_a_page_of_the_queue_takes_the_same_work_however_long_the_queue_is(make_agent, refund):
    agent = make_agent(
        REFUND, call("mail", amount=1), tools=[refund(approver="boss"), refund(name="mail", approval=True)]
    )
    exports = [agent.sessions.export(agent.send("Go.").session_id) for _ in range(2)]
    steps, work = itertools.count(), []
    for count in (10, 100):
        for number in range(count):
            agent.sessions.load(exports[number % 2], session_id=f"{count}-{number}")
        agent.setup.store.db.connection.set_progress_handler(lambda: next(steps) < 0, 1)
        before = next(steps)
        page = agent.sessions.waiting(approver="boss", limit=2, offset=1)
        work.append(next(steps) - before)
        agent.setup.store.db.connection.set_progress_handler(None, 1)
        assert [each.id for each in page] == ["10-0", "10-2"]
    assert work[1] < 1.1 * work[0]


# Errors inside a group


@pytest.mark.parametrize(
    ("error", "status"),
    [(TimeoutError("no answer"), "unknown"), (OutcomeUnknown(), "pending"), (KeyError("A7"), "error")],
)
def test_an_error_inside_a_group_counts_as_it_does_alone(make_agent, ran, error, status):
    async def charge() -> None:
        """Charge."""

        async def request():
            ran.append(None)
            raise ExceptionGroup("inner", [ValueError("a warning"), error])

        async with asyncio.TaskGroup() as group:
            group.create_task(request())

    again = "Sorry." if status == "error" else call("charge")
    made = make_agent(call("charge"), again, "Sorry.", tools=[charge]).send("Pay.").calls[0]
    assert (made.status, len(ran)) == (status, 1) and str(error) in made.result


# Durability


def test_the_start_and_the_outcome_of_a_side_effect_are_synced_to_disk(make_agent, refund):
    agent = make_agent(REFUND, "Done.", tools=[refund()])
    connection, statements = agent.setup.store.db.connection, []
    connection.set_trace_callback(statements.append)
    agent.send("Refund.")
    level, levels = "NORMAL", []
    for statement in statements:
        level = statement.removeprefix("PRAGMA synchronous=") if "PRAGMA synchronous=" in statement else level
        levels += [level] * statement.startswith(("INSERT INTO ledger", "UPDATE ledger SET outcome"))
    assert levels == ["FULL", "FULL"]
    for opened in (connection, make_agent().setup.store.db.connection):
        assert opened.execute("PRAGMA synchronous").fetchone() == (1,)  # NORMAL
    with sqlite3.connect(os.environ["AGENT_DB"]) as other:
        assert other.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_a_side_effect_is_synced_even_where_postgres_is_set_not_to(make_agent, postgres):
    database = make_agent(db=f"{postgres.new_database()}?options=-csynchronous_commit%3Doff").setup.store.db
    shown = [database.atomic(lambda: database.query("SHOW synchronous_commit"), synced=each) for each in (True, False)]
    assert shown == [[("on",)], [("off",)]]
