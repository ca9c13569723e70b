import subprocess
import sys

import pytest

import turnkeeper.tools
from turnkeeper.tools import draft_email, read_document, search_documents, search_web

OPTIONAL = {"search_documents", "read_document", "search_web", "draft_email", "send_email"}


def offered(agent):
    return set(agent.setup.toolbox.tools)


def test_names_give_tools_whatever_was_imported_first_and_load_no_parser():
    code = """
import sys
import turnkeeper.tools.get_weather
from turnkeeper.tools.forget import forget as direct
from turnkeeper.tools import get_weather, forget, render_markdown_table
import turnkeeper.tools.render_markdown_table
from turnkeeper import tools
assert forget is direct
assert all(getattr(tools, name).name == name for name in dir(tools))
assert not {"pypdfium2", "bs4", "openpyxl", "mammoth", "mcp", "smtplib"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_tool_declares_what_it_does():
    tools = [getattr(turnkeeper.tools, name) for name in dir(turnkeeper.tools)]
    assert {each.name for each in tools if each.side_effects} == {"remember", "forget", "draft_email", "send_email"}
    assert {each.name for each in tools if not each.idempotent} == {"forget", "send_email"}
    assert {each.name for each in tools if each.policy.get("approval")} == {"send_email"}


def test_a_new_file_is_offered_and_importable(make_agent, tmp_path, monkeypatch):
    (tmp_path / "flip.py").write_text('def flip() -> str:\n    """Flip a coin."""\n    return "heads"\n')
    monkeypatch.setattr(turnkeeper.tools, "__path__", [*turnkeeper.tools.__path__, str(tmp_path)])
    try:
        assert "flip" in offered(make_agent(tools=None))
        assert turnkeeper.tools.flip() == "heads"
    finally:
        del turnkeeper.tools.flip, sys.modules["turnkeeper.tools.flip"]


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({}, set()),
        ({"documents_dir": "."}, {"search_documents", "read_document"}),
        ({"web_search": True}, {"search_web"}),
        ({"searxng_url": "http://search.invalid"}, {"search_web"}),
        ({"drafts_dir": "."}, {"draft_email"}),
        ({"smtp_url": "smtp://mail.invalid"}, {"send_email"}),
    ],
)
def test_only_configured_tools_are_offered(make_agent, settings, names):
    assert offered(make_agent(tools=None, **settings)) & OPTIONAL == names


@pytest.mark.parametrize(
    ("tool", "args", "setting"),
    [
        (search_documents, {"query": "x"}, "AGENT_DOCUMENTS_DIR"),
        (read_document, {"path": "x"}, "AGENT_DOCUMENTS_DIR"),
        (search_web, {"query": "x"}, "AGENT_WEB_SEARCH"),
        (draft_email, {"to": "", "subject": "x", "body": "x"}, "AGENT_DRAFTS_DIR"),
    ],
)
def test_an_unconfigured_tool_names_its_setting(run_tool, web, tool, args, setting):
    result = run_tool(turnkeeper.tool(tool, offered=bool), args, wikipedia_url=web.url)
    assert result.status == "error" and setting in result.result
    assert not web.seen
