"""The embedded model, with a stand-in for its engine."""

import re
import sys
import time
from types import SimpleNamespace

import pytest

from support.guided import needs, question, values, wire
from turnkeeper import ModelError
from turnkeeper.models import local


@pytest.fixture
def agent_with_pauses(make_agent, monkeypatch, tmp_path):
    """An agent whose engine waits so many seconds before each of its two tokens."""

    def make(*pauses):
        def chunks(_request):
            for pause, text in zip(pauses, ["Good ", "day."], strict=True):
                time.sleep(pause)
                choice = SimpleNamespace(delta=SimpleNamespace(content=text), finish_reason=None)
                yield SimpleNamespace(choices=[choice], usage=None)

        (tmp_path / "config.json").write_text("{}")
        monkeypatch.setitem(sys.modules, "mistralrs", SimpleNamespace(ChatCompletionRequest=dict))
        monkeypatch.setattr(local, "_quantized", lambda *_: SimpleNamespace(send_chat_completion_request=chunks))
        return make_agent(model=f"local/{tmp_path}", tools=[], request_timeout=1, retries=0)

    return make


def test_a_prompt_that_was_slow_to_read_is_not_thrown_away(agent_with_pauses):
    assert agent_with_pauses(1.3, 0).send("Hi").reply == "Good day."


def test_a_reply_that_is_slow_to_write_times_out(agent_with_pauses):
    with pytest.raises(ModelError, match="AGENT_REQUEST_TIMEOUT"):
        agent_with_pauses(0, 1.3).send("Hi")


def test_a_call_is_written_under_its_grammar_and_judged_by_its_odds(make_agent, monkeypatch, tmp_path):
    script, asked = [needs("wire"), values(to="Jo", amount=75), question("How much?")], []

    def chunks(request):
        asked.append(request)
        for piece in re.findall(r"\w+|\W", script.pop(0)):
            odds = SimpleNamespace(token=piece, logprob=-3 if piece == "75" else 0, top_logprobs=[])
            choice = SimpleNamespace(delta=SimpleNamespace(content=piece), finish_reason=None, logprobs=odds)
            yield SimpleNamespace(choices=[choice], usage=SimpleNamespace(prompt_tokens=9, completion_tokens=4))

    (tmp_path / "config.json").write_text('{"max_position_embeddings": 4096}')
    monkeypatch.setitem(sys.modules, "mistralrs", SimpleNamespace(ChatCompletionRequest=dict))
    monkeypatch.setattr(local, "_quantized", lambda *_: SimpleNamespace(send_chat_completion_request=chunks))
    turn = make_agent(model=f"local/{tmp_path}", tools=[wire]).send("Pay Jo.")
    assert (turn.calls, turn.reply, turn.usage.input_tokens) == ([], "How much?", 27)
    assert [(each["max_tokens"], each["logprobs"]) for each in asked] == [(32, True), (1024, True), (100, False)]
    assert '"wire"' in asked[0]["grammar"] and asked[0]["stop_seqs"]
    assert [message["role"] for message in asked[0]["messages"]] == ["system", "user"]
