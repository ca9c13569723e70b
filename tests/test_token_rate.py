"""The estimate of non-ASCII text follows the server's counts."""

import pytest

from support.model_server import Reply


@pytest.fixture
def say(make_agent, model_server):
    """Each message goes through a new agent, as after a restart. The server spends `cost` on a Chinese character."""

    def say(characters, cost):
        def count(body):
            text = "".join(message["content"] for message in body["messages"])
            return Reply("好。", input_tokens=int(sum(0.25 if each.isascii() else cost for each in text)))

        model_server.default = count
        return make_agent(model="ollama/mock", recall_tokens=0).send("字" * characters, session_id="s")

    return say


def test_2600_chinese_characters_fit_the_default_context_at_once(say, model_server):
    assert say(2600, cost=0.7).reply == "好。"
    assert "字" * 2600 in model_server.requests[0]["messages"][-1]["content"]


def test_a_thrifty_tokenizer_keeps_more_history_and_its_prefix(say, model_server):
    for _ in range(4):
        say(1000, cost=0.7)
    prompts = [body["messages"] for body in model_server.requests]
    assert [len(prompt) for prompt in prompts] == [2, 4, 6, 8]
    assert all(prompts[-1][: len(prompt)] == prompt for prompt in prompts)


def test_a_costly_tokenizer_makes_a_file_of_what_cannot_fit(say, model_server):
    say(500, cost=2.8)
    say(2600, cost=2.8)
    shown = model_server.requests[1]["messages"][-1]["content"]
    assert "message-2.txt" in shown and shown.count("字") < 1000
