import json
import zoneinfo
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path

import pytest

from turnkeeper import ConfigError
from turnkeeper.common.environment import redact
from turnkeeper.server.limits import Limits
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


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "gbk", "big5", "shift_jis"])
def test_a_file_in_another_encoding_is_read(encoding):
    Path(".env").write_bytes("# 功能表\r\nAGENT_APPROVE_TOOLS=pay,mail, # 中文\r\n".encode(encoding))
    assert load_settings().approve_tools == ("pay", "mail")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'AGENT_APPROVE_TOOLS="hunter2', "any quote closed"),
        (b'OTHER="hunter2\nAGENT_APPROVE_TOOLS=pay\nSIZE=5"', "Close the quote"),
        (b"AGENT_APPROVE_TOOLS hunter2", "NAME=value"),
        (b"AGENT_APPROVE_TOOLS:hunter2", "NAME=value"),
        (b"$env:AGENT_APPROVE_TOOLS='hunter2'", "NAME=value"),
        ("AGENT_APPROVE_TOOLS＝hunter2".encode(), "NAME=value"),
        ("AGENT_SYSTEM_PROMPT=你好".encode("gbk"), "UTF-8"),
        ("AGENT_APPROVE_TOOLS=pay".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_a_line_that_cannot_be_read_is_named_but_not_shown(line, cause):
    Path(".env").write_bytes(b"AGENT_RETRIES=1\n\n" + line + b"\n")
    with pytest.raises(ConfigError, match=rf"Line 3 of .*\.env .*{cause}") as raised:
        load_settings()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "written", "value"),
    [
        ("db", r'"C:\Users\ann\notes\team.db"', r"C:\Users\ann\notes\team.db"),
        ("db", r'"C:\\Users\\ann\\team.db"', r"C:\Users\ann\team.db"),
        ("db", r'"data\team.db"  # ours', r"data\team.db"),
        ("db", r"'\\files\team\a.db'", r"\\files\team\a.db"),
        ("tools_dir", r'"D:\tools\"', "D:\\tools\\"),
        ("system_prompt", r'"One.\nSay \"two\"."', 'One.\nSay "two".'),
    ],
)
def test_backslashes_stay_in_a_path_and_escape_in_other_text(monkeypatch, name, written, value):
    monkeypatch.delenv("AGENT_DB")
    Path(".env").write_bytes(f"AGENT_{name.upper()}={written}\r\n".encode())
    assert getattr(load_settings(), name) == value


@pytest.mark.parametrize(
    "name",
    ["AGENT_APPROVE_TOOL", "AGENT_APPROVAL_TOOLS", "AGENT_APPROVE", "AGENT_TOOLS_APPROVE", "AGNET_APPROVE_TOOLS",
     "agent_approve_tools", "AGENT-APPROVE-TOOLS", "APPROVE_TOOLS"],
)  # fmt: skip
def test_a_near_miss_of_the_approval_setting_is_an_error(name):
    Path(".env").write_text(f"{name}=pay")
    with pytest.raises(ConfigError, match=f"{name}.*Rename it AGENT_APPROVE_TOOLS"):
        load_settings()


def test_another_near_miss_gets_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("AGENT_MAX_ROUND", "2")
    assert load_settings().max_rounds == 5
    assert "AGENT_MAX_ROUND, so it is ignored. Did you mean AGENT_MAX_ROUNDS?" in caplog.text


def test_the_servers_and_other_programs_variables_get_no_warning(monkeypatch, caplog):
    servers = ["API_KEYS", "ALLOW_ORIGINS", *(limit.name.upper() for limit in fields(Limits))]
    for name in (*servers, "TOOLSDIRECTORY", "NAME", "ID", "OS", "AUTO_APPROVE"):
        monkeypatch.setenv(f"AGENT_{name}", "1")
    load_settings()
    assert not caplog.text


def test_model_arguments_are_a_json_object_whose_secrets_are_hidden(monkeypatch):
    given = {"top_p": 0.9, "api_key": "first-secret", "default_headers": {"Authorization": "Bearer second-secret"}}
    monkeypatch.setenv("AGENT_MODEL_ARGS", json.dumps(given))
    settings = load_settings()
    assert settings.model_args == given and "secret" not in repr(settings)
    assert redact("first-secret, second-secret", settings.environment) == "***, ***"
    monkeypatch.setenv("AGENT_MODEL_ARGS", json.dumps(given)[:-1])
    with pytest.raises(ConfigError, match=r"^AGENT_MODEL_ARGS is not valid\. Set it to a JSON object\.$"):
        load_settings()


@pytest.mark.parametrize(("given", "value"), [(False, "off"), ("No", "off"), (" High", "high"), (None, None)])
def test_reasoning_is_off_or_an_effort(given, value):
    assert load_settings(reasoning=given).reasoning == value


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


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("AGENT_APPROVE_TOOLS=pay\nexport AGENT_APPROVE_TOOLS=ship", "second time"),
        ("AGENT_APPROVE_TOOLS=pay\nAGENT_APPROVE_TOOLS=", "second time"),
        ("AGENT_SYSTEM_PROMPT=Be brief.\nAGENT_SYSTEM_PROMPT=Never refund.", "second time"),
        ("\nAGENT_SYSTEM_PROMPT=You help with order #1. Never refund.", "#"),
        ("\nAGENT_SYSTEM_PROMPT=Start headings with # and never refund.", "#"),
        ("\nAGENT_SYSTEM_PROMPT= # Role: a clerk", "#"),
        ('\nAGENT_SYSTEM_PROMPT="Tag it "#1" and never refund."', "#"),
        ("\nAGENT_SYSTEM_PROMPT='Say ${price} aloud.'", "no variable"),
        ("\nAGENT_APPROVE_TOOLS=pay # money, ship", "#"),
        ("\nAGENT_APPROVE_TOOLS=pay #ship", "#"),
        ("\nAGENT_APPROVE_TOOLS=${RISKY_TOOLS}", "no variable"),
        ("\nAGENT_DOCUMENTS_DIR=Project #2", "#"),
    ],
)
def test_a_line_that_would_lose_text_is_refused(text, cause):
    Path(".env").write_text(text)
    with pytest.raises(ConfigError, match=f"Line 2 .*{cause}"):
        load_settings()


def test_comments_and_repeats_that_lose_nothing_are_read():
    Path(".env").write_text(
        "OTHER=1\nOTHER=2 #3\nAGENT_RETRIES=\nAGENT_RETRIES=1 #few\nAGENT_RETRIES=1\n"
        "AGENT_APPROVE_TOOLS=pay # money\nAGENT_APPROVE_TOOLS=${AGENT_APPROVE_TOOLS},ship\n"
        'AGENT_SYSTEM_PROMPT="# Role\nOrder #1, in C#." # the "clerk"\n'
    )
    settings = load_settings()
    assert (settings.retries, settings.approve_tools) == (1, ("pay", "ship"))
    assert settings.system_prompt == "# Role\nOrder #1, in C#."


def test_time_zones_work_without_the_systems_zone_files(make_agent):
    zoneinfo.reset_tzpath([])
    try:
        agent = make_agent("Hi.", timezone="Asia/Kathmandu", clock=lambda: datetime(2026, 1, 1, tzinfo=UTC))
    finally:
        zoneinfo.reset_tzpath()
    agent.send("Hi")
    assert "05:45 Asia/Kathmandu" in agent.script.requests[0].messages[-1].content
