import pytest
from pydantic import BaseModel, Field

from support.history import text_of
from support.model_server import Reply
from turnkeeper import ModelError, TextDelta
from turnkeeper.errors import ModelUnavailable
from turnkeeper.testing import ScriptedModel, call


def stock(item: str) -> int:
    return 12


class Order(BaseModel):
    item: str
    count: int = Field(gt=0)


def test_the_turn_goes_on_with_the_next_model_and_the_trace_says_so(make_agent):
    spare = ScriptedModel(call("stock", item="b"), "12 of each.", name="spare")
    replies = call("stock", item="a"), ModelUnavailable("overloaded"), "Back."
    agent = make_agent(*replies, tools=[stock], fallback_models=[spare], retries=0)
    turn = agent.send("Stock?", session_id="s")
    assert (turn.reply, len(turn.calls)) == ("12 of each.", 2)
    assert [step.text for step in turn.steps if step.kind == "note"] == [
        "Falling back from scripted to spare: overloaded"
    ]
    assert agent.send("Again?", session_id="s").reply == "Back."


def test_a_refused_request_does_not_fall_back(make_agent, model_server, monkeypatch):
    monkeypatch.setenv("AGENT_FALLBACK_MODELS", "ollama/mock, openai/other")
    model_server.script = [Reply("down", status=503), Reply("bad", status=400)]
    with pytest.raises(ModelError, match="ollama/mock refused"):
        make_agent(model=None, retries=0).send("Hi")
    assert len(model_server.requests) == 2


def test_the_answer_model_writes_the_reply_from_the_results(make_agent):
    writer = ScriptedModel("There are twelve.")
    agent = make_agent(call("stock", item="a"), "draft", tools=[stock], answer_model=writer)
    *events, turn = agent.stream("Stock?")
    assert (turn.status, turn.reply) == ("answered", "There are twelve.")
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == turn.reply
    assert writer.requests[0].tools == () and "12" in text_of(writer.requests[0])


def test_the_main_model_answers_when_the_answer_model_is_down(make_agent):
    agent = make_agent("draft", "Mine.", answer_model=ScriptedModel(ModelUnavailable("down")), retries=0)
    assert agent.send("Hi").reply == "Mine."


def test_the_answer_model_can_search_the_web_and_gives_its_sources(make_agent, model_server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    model_server.script = [Reply("It opened in 1932.", sources=["https://example.org/bridge"])]
    turn = make_agent("draft", answer_model="openai/mock", answer_web_search=True).send("When?")
    assert model_server.requests[0]["tools"] == [{"type": "web_search"}]
    assert turn.reply == "It opened in 1932.\n\n- <https://example.org/bridge>"


def test_output_is_validated_with_feedback_and_returned_again_for_its_request_id(make_agent):
    agent = make_agent("Two lamps.", '{"item": "lamp", "count": 0}', '```json\n{"item": "lamp", "count": "2"}\n```')
    turn = agent.send("Order", output=Order, request_id="r")
    assert (turn.reply, turn.output) == ("Two lamps.", Order(item="lamp", count=2))
    assert "count" in agent.script.requests[2].messages[-1].content.splitlines()[-1]
    assert agent.send("Order", output=Order, request_id="r") == turn
    assert turn.to_dict()["output"] == {"item": "lamp", "count": 2}


def test_a_reply_that_is_already_the_object_costs_no_request(make_agent):
    turn = make_agent('{"item": "lamp", "count": 1}').send("Order", output=Order)
    assert (turn.output.count, turn.usage.requests) == (1, 1)


def test_output_that_never_comes_is_an_error_and_can_be_resumed(make_agent):
    agent = make_agent("Two lamps.", "no", "no", '{"item": "lamp", "count": 2}', max_rounds=2)
    with pytest.raises(ModelError, match="no valid Order"):
        agent.send("Order", output=Order, session_id="s")
    turn = agent.resume("s", output=Order)
    assert (turn.reply, turn.output.count) == ("Two lamps.", 2)
