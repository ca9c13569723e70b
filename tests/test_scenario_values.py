from pathlib import Path

import pytest

from turnkeeper.evaluation import load_scenarios, play, turnkeeper_player
from turnkeeper.testing import ScriptedModel, call

FILE = """\
now: 2026-03-04 09:00:00
settings: {guidance: off, temperature: 0.50}
tools:
  - name: note
    side_effects: no
    parameters: {type: object, properties: {value: {}}}
    results: [{when: {value: TYPED}, result: TYPED}]
scenarios:
  - name: as typed
    turns:
      - user: TYPED
        calls:
          - name: note
            args:
              value: TYPED
"""


def faults_and_model(typed, sent):
    path = Path("scenarios.yaml")
    path.write_text(FILE.replace("TYPED", typed))
    file = load_scenarios(path)
    (scenario,) = file.scenarios
    model = ScriptedModel(call("note", value=sent), "Noted.")
    (outcome,) = play(file, scenario, turnkeeper_player(file, scenario, model))
    return outcome.faults, model


@pytest.mark.parametrize("typed", ["01234", "19:30", "NO", "on", "1.10", "+4412345", "0x1F", "1_000", "2026-03-04"])
def test_a_value_stays_what_was_typed(typed):
    faults, model = faults_and_model(typed, typed)
    *_, user, _, result = model.requests[-1].messages
    assert (faults, user.content.splitlines()[-1], result.content) == ([], typed, typed)


@pytest.mark.parametrize(
    ("typed", "sent", "fits"),
    [("2.50", 2.5, True), ("2.0", 2, True), ("yes", True, True), ("no", True, False), ("19:30", 1170, False)],
)
def test_numbers_and_switches_are_compared_by_value(typed, sent, fits):
    assert (faults_and_model(typed, sent)[0] == []) == fits
