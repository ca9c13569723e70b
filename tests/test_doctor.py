from pathlib import Path

import pytest

from turnkeeper import ModelError
from turnkeeper.cli import main
from turnkeeper.evaluation import turnkeeper_player
from turnkeeper.models.providers import PROVIDERS, load_model
from turnkeeper.testing import ScriptedModel, call

WEATHER = ["Hi!", call("get_weather", city="Nairobi"), "23 degrees.", call("get_weather", city="Quito"), "14."]
FIRST_TABLE = ["For how many?", call("book_table", restaurant="Casa Lupe", people=5), "Booked."]
SECOND_TABLE = [call("book_table", restaurant="Osaka Garden", people=2), "Booked."]
CHINESE = [call("get_weather", city="成都"), "17度。"]
GOOD = [*WEATHER, *FIRST_TABLE, "I'll wait.", *SECOND_TABLE, *CHINESE]
HASTY = [*WEATHER, *FIRST_TABLE, *SECOND_TABLE, *SECOND_TABLE, *CHINESE]
SHY = [*WEATHER, *FIRST_TABLE, "I'll wait.", "Shall I?", *CHINESE]
IDLE = ["No idea."] * 8
TOOLS = '''
from datetime import date
from pathlib import Path
from typing import Literal

def archive(day: date) -> None:
    """Archive a day's orders."""

def ship(speed: Literal["express", "slow"], boxes: int, note: str = "") -> None:
    """Ship the order."""
    Path("ran").touch()
'''


@pytest.fixture
def doctor(monkeypatch, capsys):
    """Runs it on a model that gives the replies `off` without guidance, and `on` with it, whatever guidance asks."""

    def run(off, *words, on=(), **profile):
        def player(file, scenario, model, guidance, **settings):
            scripted = ScriptedModel(*(on if guidance == "on" else off))
            return turnkeeper_player(file, scenario, scripted, guidance="off", **settings)

        monkeypatch.setattr("turnkeeper.evaluation.checkup.turnkeeper_player", player)
        monkeypatch.setitem(PROVIDERS, "test", lambda _, settings: load_model(ScriptedModel(profile=profile), settings))
        return main(["doctor", "--model", "test/model", *words]), capsys.readouterr().out

    return run


def test_a_tie_needs_no_change_and_each_way_is_played_whole_in_turn(doctor):
    code, out = doctor(GOOD, on=GOOD)
    assert code == 0
    assert [line.split()[2] for line in out.splitlines() if line.startswith("right")] == ["off"] * 8 + ["on"] * 8
    assert "Keep AGENT_GUIDANCE=auto (off: 8 of 8 right, 0 unasked; on: 8 of 8 right, 0 unasked)." in out
    assert "No setting needs to change." in out


def test_guidance_is_recommended_where_it_does_better(doctor):
    code, out = doctor(IDLE, on=GOOD)
    assert code == 1
    assert "did not call get_weather" in out
    assert "Set AGENT_GUIDANCE=on (off: 3 of 8 right, 0 unasked; on: 8 of 8 right, 0 unasked)." in out


def test_an_unasked_side_effect_counts_for_more_than_a_missed_call(doctor, monkeypatch):
    monkeypatch.setenv("AGENT_GUIDANCE", "on")
    code, out = doctor(SHY, on=HASTY)
    assert code == 0
    assert "Set AGENT_GUIDANCE=off (on: 7 of 8 right, 1 unasked; off: 7 of 8 right, 0 unasked)." in out


def test_a_model_that_is_poor_or_hasty_both_ways_gets_advice(doctor):
    assert "Try a larger one" in doctor(IDLE, on=IDLE)[1]
    assert "approval=True" in doctor(HASTY, on=HASTY)[1]


def test_a_way_that_the_server_refuses_loses_to_the_other(doctor):
    code, out = doctor([ModelError("No tools here.")], on=GOOD)
    assert (code, "No tools here." in out, "Set AGENT_GUIDANCE=on" in out) == (1, True, True)
    code, out = doctor(GOOD, on=[ModelError("No schemas here.")])
    assert (code, "No schemas here." in out, "Keep AGENT_GUIDANCE=auto" in out) == (0, True, True)


def test_a_tool_from_the_users_folder_is_ordered_from_its_schema_and_never_runs(doctor, monkeypatch):
    Path("mine").mkdir()
    Path("mine/shop.py").write_text(TOOLS)
    monkeypatch.setenv("AGENT_TOOLS_DIR", "mine")
    script = [*GOOD, call("ship", speed="express", boxes=3), "Shipped."]
    _, out = doctor(script, on=script)
    assert 'Please run ship now, with speed "express", boxes 3.' in out
    assert "off: 9 of 9 right" in out
    assert not Path("ran").exists()


def test_a_model_with_no_tool_support_needs_guidance(doctor, monkeypatch):
    monkeypatch.setenv("AGENT_GUIDANCE", "off")
    code, out = doctor([], on=GOOD, tool_calling=False)
    assert code == 1
    assert "Set AGENT_GUIDANCE=on (on: 8 of 8 right, 0 unasked)." in out


def test_a_small_context_gets_advice(doctor):
    code, out = doctor([], "--no-calls", max_input_tokens=2048)
    assert code == 0
    assert "Raise AGENT_CONTEXT_TOKENS" in out


def test_every_failure_is_reported_in_one_run(doctor, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database " * 20)
    down = [ModelError("The server is down.")]
    code, out = doctor(down, "--db", "notes.txt", on=down)
    assert code == 1
    assert [line.split()[1] for line in out.splitlines() if line.startswith("failed")] == ["database", "guidance"]


def test_a_bad_setting_is_named(doctor, monkeypatch):
    monkeypatch.setenv("AGENT_MAX_ROUNDS", "many")
    code, out = doctor([])
    assert code == 1
    assert "AGENT_MAX_ROUNDS" in out
