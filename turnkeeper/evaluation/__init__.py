"""Scenario files: measuring how well a model holds a conversation with tools."""

from turnkeeper.evaluation.player import turnkeeper_player
from turnkeeper.evaluation.recording import scenario_from_session
from turnkeeper.evaluation.runner import MadeCall, Outcome, Played, Player, play
from turnkeeper.evaluation.scenario import SHIPPED, Scenario, ScenarioError, ScenarioFile, load_scenarios

__all__ = [
    "SHIPPED",
    "MadeCall",
    "Outcome",
    "Played",
    "Player",
    "Scenario",
    "ScenarioError",
    "ScenarioFile",
    "load_scenarios",
    "play",
    "scenario_from_session",
    "turnkeeper_player",
]
