"""A session, saved as a scenario, passes on the model that held it."""

import hashlib
import itertools
import random
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import pytest
from langgraph.types import interrupt
from pydantic import AfterValidator

from support.guided import WAIT, needs
from support.images import RED, seen
from turnkeeper import Agent, File, Hooks, ModelError, OutcomeUnknown, Stop, ToolContext, tool
from turnkeeper.evaluation import ScenarioError, load_scenarios, play, scenario_from_session, turnkeeper_player
from turnkeeper.testing import ScriptedModel, call

TEXTS = ["no", "No", "2026-01-01", "1e3", "a: b\n  # c\n", "查一下\x85进度\u2028", " ~ ", "\x1b[2J", "null"]
REPLIES = ["Done.", "好的。", 'Write "arguments": after the name.']


def digest(request):
    """All that the model is sent, but for the calls' ids."""
    messages = [(m.role, m.content, [(c.name, c.args) for c in m.calls]) for m in request.messages]
    return repr((messages, request.tools))


class Deterministic(ScriptedModel):
    """Its reply follows from the request, and any change to the request changes it."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def reply_to(self, request, *args):
        self.seen.append(digest(request))
        dice = random.Random(hashlib.sha256(self.seen[-1].encode()).digest())
        calls = [
            call("poll"),
            call("poll"),
            call("pay", amount=dice.choice([5, 500])),
            call("pay", amount=500),
            call("pay", amount="much"),
            call("look_up", code=dice.choice(["AB", "ab"])),
            call("note", value=dice.choice([*TEXTS, {"matches": "("}, 1.0, None, [True]])),
            call(dice.choice(["fail", "ask", "ship", "absent"])),
        ]
        acts = request.tools and dice.random() < 0.6
        self.replies = [dice.choices(calls, k=dice.randint(1, 3)) if acts else dice.choice(REPLIES)]
        return super().reply_to(request, *args)


def upper_case(code):
    if not code.isupper():
        raise ValueError("codes are upper case")
    return code


def tools():
    count = itertools.count()

    @tool(idempotent=True)
    def poll() -> str:
        """Poll the job."""
        return f"{next(count)}% done"

    @tool(approval=lambda amount: amount > 100)
    def pay(amount: int) -> dict:
        """Pay."""
        return {"paid": amount, "receipt": next(count)}

    @tool(approval=True)
    def refund(amount: int) -> None:
        """Refund."""

    @tool(idempotent=True)
    def look_up(code: Annotated[str, AfterValidator(upper_case)]) -> str:
        """Look up."""
        return "long " * 100

    def note(value) -> str:
        """Note."""
        return str(value)

    def fail() -> str:
        """Fail."""
        raise RuntimeError(f"fault {next(count)}")

    def ask() -> str:
        """Ask."""
        return "chose " + interrupt("Which?")

    def ship() -> str:
        """Ship."""
        raise OutcomeUnknown("The line dropped.")

    return [poll, pay, refund, look_up, note, fail, ask, ship]


def decision(dice, pending):
    edit = {"name": dice.choice(["pay", "refund"]), "args": {"amount": dice.choice([7, 700])}}
    edits = [{"type": "edit", "edited_action": edit}] if pending.reason == "approval" else []
    return dice.choice([{"type": "approve"}, {"type": "reject"}, {"type": "reject", "message": "太多"}, *edits])


def take_turn(agent, dice):
    turn = agent.send(dice.choice(TEXTS), session_id="s", user_id="ada")
    while turn.pending and dice.random() < 0.8:
        if turn.pending[0].reason == "question":
            turn = agent.resume("s", user_id="ada", answer=dice.choice(TEXTS))
        else:
            turn = agent.resume("s", user_id="ada", decisions=[decision(dice, each) for each in turn.pending])


def replay(agent, model, user="ada"):
    path = Path("saved.yaml")
    path.write_text(scenario_from_session(agent, "s", user), "utf-8")
    file = load_scenarios(path)
    [scenario] = file.scenarios
    return list(play(file, scenario, turnkeeper_player(file, scenario, model)))


@pytest.mark.parametrize("seed", range(12))
def test_a_random_session_replays_with_the_same_requests(seed):
    dice, day = random.Random(seed), [datetime(2026, 3, 1, 9, tzinfo=ZoneInfo("Asia/Shanghai"))]
    first, again = Deterministic(), Deterministic()
    settings = {"max_rounds": dice.choice([2, 5]), "keep_turns": 2, "fold_turns": 2, "max_result_chars": 300}
    prompt = dice.choice(["Be brief.", lambda ctx: f"You help {ctx.user_id} in week {day[0]:%W}."])
    with Agent(first, tools=tools(), system_prompt=prompt, clock=lambda: day[0], **settings) as agent:
        for _ in range(5):
            day[0] += timedelta(hours=dice.randint(0, 99))
            take_turn(agent, dice)
        outcomes = replay(agent, again)
    assert [outcome.faults for outcome in outcomes] == [[]] * 5
    assert again.seen == first.seen


def test_a_guided_session_replays_with_the_prompts_that_it_was_sent(guided):
    script = [needs("wire"), "How much?", needs("wire"), WAIT, call("wire", to="Jo", amount=5), "Sent."]
    current = [""]
    agent = guided(*script, system_prompt=lambda _: current[0])
    for message in ("Pay Jo.", "5"):
        current[0] = f"The shift began with {message!r}."
        agent.send(message, session_id="s", user_id="ada")
    with ScriptedModel(*script) as model:
        assert [outcome.faults for outcome in replay(agent, model)] == [[], []]
    assert list(map(digest, model.requests)) == list(map(digest, agent.script.requests))


def test_a_turn_on_which_the_model_was_down_replays_unanswered(make_agent):
    agent = make_agent(ModelError("The server is down."), "Here.")
    with pytest.raises(ModelError):
        agent.send("Hello?", session_id="s", user_id="ada")
    agent.send("Anyone?", session_id="s", user_id="ada")
    with ScriptedModel("Here.") as model:
        assert [outcome.faults for outcome in replay(agent, model)] == [[], []]
    assert digest(model.requests[0]) == digest(agent.script.requests[-1])


def test_what_was_recalled_from_another_session_is_there_to_recall_again(make_agent):
    agent = make_agent("Noted.", "4711.", recall_scope="user")
    agent.send("My locker code at the Riverside gym is 4711.", session_id="old", user_id="ada")
    agent.send("What is my locker code at the Riverside gym?", session_id="s", user_id="ada")
    with ScriptedModel("4711.") as model:
        replay(agent, model)
    assert "4711" in model.requests[0].messages[-1].content


def test_a_session_that_loaded_one_of_many_tools_replays(make_agent):
    many = [tool(lambda: "ok", name=f"job{n}", description="Does a job. " * 40) for n in range(60)]
    script = [call("load_other_tool", name="job59"), call("job59"), "Done."]
    agent = make_agent(*script, tools=many, context_tokens=8192)
    agent.send("做最后一项", session_id="s", user_id="ada")
    with ScriptedModel(*script) as model:
        assert replay(agent, model)[0].faults == []
    assert list(map(digest, model.requests)) == list(map(digest, agent.script.requests))


def test_a_model_that_no_longer_makes_a_rejected_call_is_noticed(make_agent):
    agent = make_agent(call("pay", amount=500), "Not paid.", tools=tools())
    agent.send("Pay 500.", session_id="s", user_id="ada")
    agent.resume("s", user_id="ada", decisions=[{"type": "reject"}])
    [outcome] = replay(agent, ScriptedModel(call("pay", amount=900)))
    assert outcome.faults == ['did not call pay {"amount":500}', 'asked to call pay {"amount":900}']
    assert outcome.unasked == 0


def assert_replays(agent, script):
    """Returns the model of the replay."""
    model = ScriptedModel(*script)
    assert [outcome.faults for outcome in replay(agent, model)] == [[]] * agent.sessions.get("s", user_id="ada").turns
    assert list(map(digest, model.requests)) == list(map(digest, agent.script.requests))
    return model


@tool(approval=lambda amount: amount > 100)
def wire(to: str, amount: int, memo: str = "") -> str:
    """Wire money."""
    return f"Wired {amount}."


class Careful(Hooks):
    def on_call(self, name, args, ctx):
        if args["to"] == "nobody":
            raise Stop("I cannot do that.")
        return {"to": args["to"], "amount": min(args["amount"], 500)}


def test_a_call_that_a_hook_changed_replays_and_its_other_arguments_are_still_checked(make_agent):
    script = [call("wire", to="Jo", amount=9), call("wire", to="Al", amount=987, memo="secret"), "Wired."]
    agent = make_agent(*script, tools=[wire], hooks=[Careful()])
    agent.send("Pay them.", session_id="s", user_id="ada")
    edit = {"type": "edit", "edited_action": {"name": "wire", "args": {"to": "Al", "amount": 200}}}
    agent.resume("s", user_id="ada", decisions=[edit])
    assert_replays(agent, script)
    assert not {"987", "secret"} & set(Path("saved.yaml").read_text("utf-8").split())
    [outcome] = replay(agent, ScriptedModel(script[0], call("wire", to="Bo", amount=987)))
    assert outcome.faults[0] == 'did not call wire {"to":"Al"}'


def test_a_turn_that_a_hook_stopped_ends_there_again(make_agent):
    script = [call("wire", to="nobody", amount=9), "You are welcome."]
    agent = make_agent(*script, tools=[wire], hooks=[Careful()])
    for message in ("Pay.", "Thanks."):
        agent.send(message, session_id="s", user_id="ada")
    with ScriptedModel(*script) as model:
        assert [outcome.faults for outcome in replay(agent, model)] == [[], []]


@pytest.mark.parametrize(("sent", "resumed", "rounds"), [(2, None, 2), (7, None, 7), (None, 7, 7), (4, 1, 2)])
def test_a_turn_replays_under_its_own_limit_of_rounds(make_agent, sent, resumed, rounds):
    script = [*(call("wire", to="Jo", amount=200 if n == 1 else n) for n in range(rounds)), "Enough.", "Hello."]
    agent = make_agent(*script, tools=[wire])
    agent.send("Pay.", session_id="s", user_id="ada", max_rounds=sent)
    assert agent.resume("s", user_id="ada", decisions=[{"type": "approve"}], max_rounds=resumed).status == "max_rounds"
    agent.send("Hello.", session_id="s", user_id="ada")
    assert_replays(agent, script)


def test_a_tool_is_offered_only_while_its_condition_held(make_agent):
    def log_in(ctx: ToolContext) -> str:
        """Log in."""
        ctx.deps.append("in")
        return "Welcome."

    wipe = tool(lambda: "Wiped.", name="wipe", description="Wipe it all.", when=lambda ctx: False)
    script = ["Hi.", call("log_in"), call("wire", to="Jo", amount=5), "Wired.", "Bye."]
    agent = make_agent(*script, tools=[log_in, tool(wire, when=lambda ctx: ctx.deps), wipe])
    for message in ("Hello.", "Pay Jo.", "Bye."):
        agent.send(message, session_id="s", user_id="ada", deps=[])
    assert [len(request.tools) for request in assert_replays(agent, script).requests] == [1, 1, 2, 2, 1]
    assert "Wipe it all" not in Path("saved.yaml").read_text("utf-8")


def test_a_turn_with_only_an_image_or_a_file_replays_with_it(make_agent):
    edit = call("edit_session_file", edits=[{"op": "set_cell", "row": "灯", "column": "价格", "value": "35"}])
    script = ["Red.", "A bill.", edit, "Changed.", "Notes."]
    agent = make_agent(*script)
    agent.send("", images=[RED], session_id="s", user_id="ada")
    agent.send("", files=[File("bill.csv", "物品,价格\r\n灯,30\r\n".encode("utf-16"))], session_id="s", user_id="ada")
    assert agent.send("Make it 35.", session_id="s", user_id="ada").calls[0].status == "ok"
    agent.send("And this?", files=[File("notes.txt", "a: b\r\n")], session_id="s", user_id="ada")
    assert seen(assert_replays(agent, script).requests[0]) == [RED]


@pytest.mark.parametrize(
    ("turn", "fault"), [("{images: [photo.png]}", "paths are never opened"), ("{user: ' '}", "needs a message")]
)
def test_a_turn_that_cannot_be_sent_is_refused_with_its_place(turn, fault):
    Path("bad.yaml").write_text(f"scenarios: [{{name: one, turns: [{turn}]}}]")
    with pytest.raises(ScenarioError, match=rf"turns\.1: .*{fault}"):
        load_scenarios(Path("bad.yaml"))
