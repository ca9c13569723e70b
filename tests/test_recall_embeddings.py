import json
import os
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from turnkeeper import ConfigError
from turnkeeper.models.sentence_model import Bert, SentenceModel

SAFETENSORS = "sentence-transformers/all-MiniLM-L6-v2"
MEANINGS = [("puppy", "dog"), ("sedan", "car"), ("soup", "food")]
PAST = ["We adopted a puppy.", "I sold the sedan.", "The soup was cold."]


class Handler(BaseHTTPRequestHandler):
    """Ollama's and OpenAI's embedding endpoints, with one dimension for each meaning."""

    def log_message(self, *args):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        self.server.texts += texts
        self.server.meanwhile(texts)
        vectors = [[float(any(word in text for word in alike)) for alike in MEANINGS] + [0.1] for text in texts]
        data = [{"object": "embedding", "index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        reply = json.dumps({"embeddings": vectors} if self.path == "/api/embed" else {"data": data}).encode()
        self.send_response(self.server.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(reply))
        self.end_headers()
        self.wfile.write(reply)


@pytest.fixture
def embedder(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.texts, server.status, server.meanwhile = [], 200, lambda texts: None
        monkeypatch.setenv("OLLAMA_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def remember(agent, texts=PAST, **options):
    for number, text in enumerate(texts):
        name = f"{options.get('user_id', 's')}{number}"
        agent.sessions.load({"history": [{"role": "user", "content": text}]}, session_id=name, **options)


def vectors(agent):
    return agent.setup.store.db.query("SELECT count(*) FROM search_vectors")[0][0]


@pytest.mark.parametrize("name", ["ollama/mock", "openai/mock"])
def test_older_messages_are_embedded_once_and_found_by_meaning(db, make_agent, embedder, name):
    plain = make_agent()
    remember(plain)
    remember(plain, ["Bob has a puppy."], user_id="bob")
    agent = make_agent(embeddings=name)
    assert plain.recall("dog") == []
    assert [hit.text for hit in agent.recall("dog")] == [PAST[0]]
    assert agent.recall("car")[0].text == PAST[1]
    assert sorted(embedder.texts) == sorted(["dog", "car", *PAST])


def test_another_model_embeds_everything_again(make_agent, embedder):
    remember(make_agent())
    for name in ("ollama/one", "ollama/two"):
        assert make_agent(embeddings=name).recall("dog")[0].text == PAST[0]
    assert embedder.texts.count(PAST[0]) == 2


def test_a_turn_recalls_by_meaning(make_agent, embedder):
    agent = make_agent("Yes.", recall_scope="user", embeddings="ollama/mock")
    remember(agent)
    agent.send("Do I have a dog?")
    prompt = agent.script.requests[-1].messages[-1].content
    assert PAST[0] in prompt and PAST[1] not in prompt


def test_meaning_reaches_no_other_session_by_default(make_agent, embedder):
    replies = "Nice.", "Yes.", "<summary>Pets.</summary>", "Yes.", "<summary>Pets.</summary>"
    agent = make_agent(*replies, embeddings="ollama/mock", keep_turns=1, fold_turns=1)
    remember(agent)
    for message in ("The puppy is called Rex.", "Thanks.", "Do I have a dog?"):
        agent.send(message, session_id="own")
    prompt = agent.script.requests[-2].messages[-1].content
    assert "Rex" in prompt and PAST[0] not in prompt


def test_a_failing_embedder_leaves_words_working_and_is_tried_again_later(make_agent, embedder, caplog):
    now = [datetime(2026, 1, 1, tzinfo=UTC)]
    agent = make_agent("Yes.", recall_scope="user", embeddings="openai/mock", clock=lambda: now[0])
    remember(agent)
    embedder.status = 500
    assert agent.send("Was the soup good?").reply == "Yes."
    assert PAST[2] in agent.script.requests[-1].messages[-1].content
    assert agent.recall("sedan")[0].text == PAST[1]
    assert len(embedder.texts) == caplog.text.count("Check AGENT_EMBEDDINGS") == 1
    embedder.status, now[0] = 200, now[0] + timedelta(minutes=2)
    assert agent.recall("dog")[0].text == PAST[0]


def test_vectors_go_with_their_text_even_while_it_is_being_embedded(db, make_agent, embedder):
    agent = make_agent(embeddings="ollama/mock")
    remember(agent)
    embedder.meanwhile = lambda texts: PAST[0] in texts and agent.sessions.delete("s0")
    assert PAST[0] not in [hit.text for hit in agent.recall("dog")]
    assert vectors(agent) == 2
    agent.sessions.forget_user("default")
    assert vectors(agent) == 0


def test_a_name_without_a_provider_is_refused(make_agent):
    with pytest.raises(ConfigError, match="ollama/NAME"):
        make_agent(embeddings="nomic-embed-text")


@pytest.mark.slow
def test_the_embedded_model_finds_a_paraphrase_and_leaves_chinese_to_words(make_agent):
    agent = make_agent(embeddings="local")
    remember(agent, [*PAST, "我在北京的大学", "他是上海人"])
    assert agent.recall("Which pet do I have?")[0].text == PAST[0]
    assert [hit.text for hit in agent.recall("上海")] == ["他是上海人"]


@pytest.mark.slow
def test_the_multilingual_model_finds_chinese_by_meaning_from_either_language(make_agent):
    agent = make_agent(embeddings="local/multilingual")
    remember(agent, ["我们领养了一只小狗。", "那辆轿车已经卖掉。", "汤是凉的。"])
    assert agent.recall("宠物")[0].text == "我们领养了一只小狗。"
    assert agent.recall("What happened to my car?")[0].text == "那辆轿车已经卖掉。"


@pytest.mark.slow
def test_the_numpy_encoder_agrees_with_the_same_model_in_onnx():
    weights, config = (hf_hub_download(SAFETENSORS, name) for name in ("model.safetensors", "config.json"))
    text = "We adopted a puppy, and sold the sedan."
    model = SentenceModel("Xenova/all-MiniLM-L6-v2", english_only=True)
    theirs = np.array(model.embed_query(text))
    ours = Bert(weights, json.loads(Path(config).read_bytes()))(list(model._tokenizer.encode(text).ids)).mean(axis=0)
    assert ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) > 0.98  # The ONNX weights are quantized.


FORKING = """
import os, signal, sys
from turnkeeper import Agent
from turnkeeper.testing import ScriptedModel

agent = Agent(ScriptedModel(), tools=[], db="fork.db", embeddings="local")
for text in ("We adopted a puppy.", "The soup was cold."):
    agent.sessions.load({"history": [{"role": "user", "content": text}]})
found = agent.recall("pet")[0].text
if not os.fork():
    signal.alarm(100)
    sys.exit(agent.recall("pet")[0].text != found)
assert os.wait()[1] == 0
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_a_forked_child_recalls_by_meaning_and_exits():
    subprocess.run([sys.executable, "-c", FORKING], check=True)
