import pytest

from turnkeeper.cli import main
from turnkeeper.errors import ModelError
from turnkeeper.evaluation import turnkeeper_player
from turnkeeper.models.providers import PROVIDERS, load_model
from turnkeeper.testing import ScriptedModel, call

GOOD = ["Hi!", call("get_weather", city="Nairobi"), "23 degrees.", call("get_weather", city="Quito"), "14."]


@pytest.fixture
def doctor(monkeypatch, capsys):
    def run(replies, *words, **profile):
        scripted = ScriptedModel(*replies, profile=profile)
        monkeypatch.setitem(PROVIDERS, "test", lambda _, settings: load_model(scripted, settings))
        return main(["doctor", "--model", "test/model", *words]), capsys.readouterr().out

    return run


def test_a_sound_set_up_needs_no_change(doctor):
    code, out = doctor(GOOD)
    assert code == 0
    assert "3 of 3 trial turns right" in out
    assert "No setting needs to change." in out


def test_guidance_is_recommended_where_it_does_better(doctor, monkeypatch):
    def player(file, scenario, model, like, guidance):
        """Stands for a model that does well only when it is guided."""
        return turnkeeper_player(file, scenario, ScriptedModel(*GOOD) if guidance == "on" else model)

    monkeypatch.setattr("turnkeeper.evaluation.checkup.turnkeeper_player", player)
    code, out = doctor(["Hi!", "No idea.", "No idea."])
    assert code == 1
    assert "did not call get_weather" in out
    assert "Set AGENT_GUIDANCE=on: it got 3 right." in out


def test_a_model_with_no_tool_support_needs_guidance(doctor, monkeypatch):
    monkeypatch.setenv("AGENT_GUIDANCE", "off")
    code, out = doctor([], tool_calling=False)
    assert code == 1
    assert "Set AGENT_GUIDANCE=auto" in out


def test_a_small_context_gets_advice(doctor):
    code, out = doctor([], "--no-calls", max_input_tokens=2048)
    assert code == 0
    assert "Raise AGENT_CONTEXT_TOKENS" in out


def test_every_failure_is_reported_in_one_run(doctor, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database " * 20)
    code, out = doctor([ModelError("The server is down.")], "--db", "notes.txt")
    assert code == 1
    assert [line.split()[1] for line in out.splitlines() if line.startswith("failed")] == ["database", "model"]


def test_a_bad_setting_is_named(doctor, monkeypatch):
    monkeypatch.setenv("AGENT_MAX_ROUNDS", "many")
    code, out = doctor([])
    assert code == 1
    assert "AGENT_MAX_ROUNDS" in out
