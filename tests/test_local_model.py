"""The embedded model's timeout, with a stand-in for its engine."""

import sys
import time
from types import SimpleNamespace

import pytest

from turnkeeper.errors import ModelError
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
