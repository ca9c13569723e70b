import json
from pathlib import Path

import pytest

from turnkeeper.cli import main
from turnkeeper.evaluation import (
    SHIPPED,
    ScenarioError,
    load_scenarios,
    play,
    scenario_from_session,
    turnkeeper_player,
)
from turnkeeper.testing import ScriptedModel, call

FILE = """\
tools:
  - name: price
    description: Get a price.
    parameters: {type: object, properties: {item: {type: string}}}
    results: [{when: {item: lamp}, result: 40}, {result: unknown}]
  - {name: pay, description: Pay., side_effects: true}
scenarios:
  - name: 灯
    turns:
      - user: How much is a lamp?
        calls: [{name: price, args: {item: {matches: '.'}}}, {name: price, args: {item: LAMP}}]
        reply_has: [40]
        reply_lacks: [sorry]
"""
BOTH = [call("price", item="lamp"), call("price", item="desk")]


def write(text, encoding="utf-8"):
    path = Path("scenarios.yaml")
    path.write_bytes(text.encode(encoding))
    return path


def outcomes(path, *replies):
    file = load_scenarios(path)
    [scenario] = file.scenarios
    return list(play(file, scenario, turnkeeper_player(file, scenario, ScriptedModel(*replies))))


def test_a_turn_is_right_with_the_expected_calls_in_any_order():
    [outcome] = outcomes(write(FILE), BOTH, lambda request: request.messages[-2].content)
    assert (outcome.faults, outcome.played.reply) == ([], "40")


def test_each_fault_is_named_and_an_unasked_side_effect_is_counted():
    [outcome] = outcomes(write(FILE), [call("price", item="desk"), call("pay")], "Sorry.")
    assert outcome.faults == [
        'did not call price {"item":"LAMP"}',
        "called pay {}",
        "the reply lacks /40/",
        "the reply has /sorry/",
    ]
    assert outcome.unasked == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    assert load_scenarios(write(FILE.replace("\n", "\r\n"), encoding)) == load_scenarios(write(FILE))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no scenarios"),
        ("scenarios: [", "not valid YAML"),
        (FILE.replace("reply_has", "reply_hass"), "scenarios.1.turns.1.reply_hass: no such key"),
        (FILE.replace("[sorry]", "['(']"), "not a regular expression"),
        (FILE.replace("name: price, args: {item: LAMP", "name: cost, args: {item: LAMP"), '"cost"'),
        (FILE.replace("{type: string}", "{type: str}"), "not a JSON Schema"),
        ("scenarios: &a [*a]", "expands"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("#" * 10_000_001, "Split it"),
    ],
    ids=range(9),
)
def test_a_bad_file_gets_one_line_that_names_the_cause(text, cause):
    with pytest.raises(ScenarioError) as raised:
        load_scenarios(write(text))
    assert cause in str(raised.value)
    assert ("not valid YAML" in str(raised.value)) == (cause == "not valid YAML")
    assert "\n" not in str(raised.value)


def test_the_shipped_set_has_forty_turns_and_a_quarter_are_chinese():
    files = [load_scenarios(path) for path in SHIPPED.glob("*.yaml")]
    messages = [turn.user for file in files for scenario in file.scenarios for turn in scenario.turns]
    assert len(messages) >= 40
    assert sum(not message.isascii() for message in messages) * 4 >= len(messages)


def test_a_stored_session_replays_as_a_scenario(make_agent):
    def price(item: str) -> int:
        """Get a price."""
        return 40

    agent = make_agent(call("price", item="no"), "40.", "Bye.", tools=[price])
    for message in ("How much: 'no'?\n# really", "谢谢"):
        agent.send(message, session_id="s", user_id="ada")
    path = write(scenario_from_session(agent, "s", "ada"))
    replayed = outcomes(path, call("price", item="no"), lambda request: request.messages[-1].content, "Bye.")
    assert [(outcome.faults, outcome.played.reply) for outcome in replayed] == [([], "40"), ([], "Bye.")]


@pytest.fixture
def scripted(monkeypatch):
    from turnkeeper.models.providers import PROVIDERS, load_model

    scripts = {"good": [BOTH, "40"], "bad": ["\x1b[2Jno idea"]}
    monkeypatch.setitem(PROVIDERS, "test", lambda name, given: load_model(ScriptedModel(*scripts[name]), given))


def test_the_command_compares_models_and_saves_each_turn(scripted, capsys):
    assert main(["eval", str(write(FILE)), "-m", "test/good", "-m", "test/bad"]) == 5
    out, err = capsys.readouterr()
    assert "1/1 (100%)" in out
    assert "0/1 (0%)" in out
    assert "[1/1] test/bad WRONG" in err
    assert "\x1b" not in err
    rows = [json.loads(line) for line in Path("eval-results.jsonl").read_text("utf-8").splitlines()]
    assert [(row["model"], row["right"]) for row in rows] == [("test/good", True), ("test/bad", False)]


def test_the_exit_code_tells_a_pass_from_a_failure_to_run(scripted):
    path = str(write(FILE))
    assert main(["eval", path, "-m", "test/good"]) == 0
    assert main(["eval", path, "-m", "test/bad", "--min-right", "0"]) == 0
    assert main(["eval", "absent.yaml"]) == 1
    assert main(["eval", path, "-m", "openai/needs-a-key", "-m", "test/good"]) == 1
    assert main(["eval", path, "-o", path]) == 1
    assert Path(path).read_text("utf-8") == FILE
