import io
import os
import sys

import pytest

from support.guided import TOOLS, TUESDAY
from support.model_server import ModelServer
from support.postgres import PostgresServer, find_programs
from turnkeeper import Agent
from turnkeeper.cli import main
from turnkeeper.testing import ScriptedModel

_OUTSIDE = ("AGENT_", "OPENAI_", "OLLAMA_", "LANGSMITH_", "LANGCHAIN_", "OTEL_")


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """No test sees the developer's settings or data. Live tests keep the choice of model."""
    if not request.node.get_closest_marker("live"):
        for name in [name for name in os.environ if name.startswith(_OUTSIDE)]:
            monkeypatch.delenv(name)
        monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AGENT_DB", str(tmp_path / "agent.db"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def make_agent():
    """`make_agent(*replies, tools=[...], ...)`: an agent on a scripted model, which it keeps as `.script`."""
    agents = []

    def make(*replies, **options):
        options.setdefault("tools", [])
        script = options.setdefault("model", ScriptedModel(*replies))
        agents.append(Agent(**options))
        agents[-1].script = script
        return agents[-1]

    yield make
    for agent in agents:
        agent.close()


@pytest.fixture
def model_server(monkeypatch):
    """A mock Ollama and OpenAI server. The environment points at it, with `openai/mock` as the model."""
    server = ModelServer()
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    if find_programs() is None and not os.environ.get("CI"):
        pytest.skip("PostgreSQL is not installed")
    server = PostgresServer()
    yield server
    server.remove()


@pytest.fixture
def postgres(postgres_server):
    postgres_server.drop_databases()  # Those of the last test, whose agents are closed by now.
    return postgres_server


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, monkeypatch):
    """Runs the test on each database, which AGENT_DB then names."""
    if request.param == "postgres":
        monkeypatch.setenv("AGENT_DB", request.getfixturevalue("postgres").new_database())
    return os.environ["AGENT_DB"]


@pytest.fixture
def guided(make_agent):
    def make(*replies, **options):
        return make_agent(*replies, **{"tools": TOOLS, "guidance": "on", "clock": lambda: TUESDAY} | options)

    return make


@pytest.fixture
def command(capsys, monkeypatch, model_server):
    """Runs `turnkeeper` with these lines piped in. Gives the exit code, stdout and stderr."""

    def run(*words, lines=()):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
        return (main(words), *capsys.readouterr())

    return run
