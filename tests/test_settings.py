from pathlib import Path

import pytest

from turnkeeper import ConfigError
from turnkeeper.settings import load_settings


def test_an_argument_outranks_the_environment_which_outranks_the_file(monkeypatch):
    Path(".env").write_text("AGENT_MAX_ROUNDS=1\nAGENT_KEEP_TURNS=1\nAGENT_RETRIES=1\n")
    monkeypatch.setenv("AGENT_MAX_ROUNDS", "2")
    monkeypatch.setenv("AGENT_KEEP_TURNS", "2")
    settings = load_settings(max_rounds=3)
    assert (settings.max_rounds, settings.keep_turns, settings.retries, settings.model) == (3, 2, 1, "ollama/qwen2.5")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffAGENT_SYSTEM_PROMPT=你好 there\r\nAGENT_MODEL=\r\n",
        '# mine\nexport AGENT_SYSTEM_PROMPT = "你好 there"  # greeting',
        "\n\nAGENT_SYSTEM_PROMPT='你好 there'   \n",
    ],
)
def test_the_file_is_read_as_people_save_it(text):
    Path(".env").write_bytes(text.encode())
    assert (load_settings().system_prompt, load_settings().model) == ("你好 there", "ollama/qwen2.5")


def test_a_file_in_another_encoding_is_named():
    Path(".env").write_text("AGENT_MAX_ROUNDS=2", encoding="utf-16")
    with pytest.raises(ConfigError, match="UTF-8"):
        load_settings()


@pytest.mark.parametrize(
    ("name", "value"),
    [("MAX_ROUNDS", "0"), ("MAX_ROUNDS", "2.5"), ("TEMPERATURE", "nan"), ("GUIDANCE", "maybe"), ("WEB_SEARCH", "2")],
)
def test_a_bad_value_is_named_with_what_is_wanted(monkeypatch, name, value):
    monkeypatch.setenv(f"AGENT_{name}", value)
    with pytest.raises(ConfigError, match=f"AGENT_{name} is '{value}'. Set it to"):
        load_settings()


def test_a_misspelt_setting_gets_a_suggestion():
    with pytest.raises(ConfigError, match='Did you mean "max_rounds"'):
        load_settings(max_round=3)


def test_settings_show_no_secret(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    assert "hunter2" not in repr(load_settings(db="postgresql://u:hunter2@db/x", smtp_url="smtp://u:hunter2@mail"))
