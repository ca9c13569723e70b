"""examples/web-chat, built and served as its README says."""

import json
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.browser import button
from support.model_server import calls
from support.node import FRONT_ENDS, node_modules

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples/web-chat"


def test_use_chat_holds_a_conversation_with_an_approval(model_server, page, site, tmp_path):
    needed, installed = (json.loads((each / "package.json").read_text()) for each in (EXAMPLE, FRONT_ENDS))
    assert needed["dependencies"].items() <= installed["dependencies"].items()
    folder = shutil.copytree(EXAMPLE, tmp_path / "web-chat", ignore=shutil.ignore_patterns("node_modules", "dist"))
    (folder / "node_modules").symlink_to(node_modules())
    subprocess.run(["npm", "run", "build"], cwd=folder, check=True)
    example = runpy.run_path(str(folder / "app.py"))
    model_server.script += [calls("book_table", day="Friday", guests=2), "See you <b>then</b>."]
    with example["agent"] as agent:
        site.start(example["app"])
        page.goto(site.url)
        page.get_by_label("Message").fill("A table for two on Friday")
        page.keyboard.press("Enter")
        expect(page.locator(".call code")).to_have_text('book_table {"day":"Friday","guests":2}')
        (session,) = agent.sessions.list(user_id="guest", waiting=True)
        button(page, "Approve").click()
        expect(page.locator(".call")).to_contain_text("Booked a table for 2 on Friday.")
        expect(page.locator(".assistant > p")).to_have_text("See you <b>then</b>.")

        page.get_by_label("Message").fill("Thanks")
        button(page, "Send").click()
        expect(page.locator(".assistant").nth(1)).to_have_text("All right.")
        expect(button(page, "Stop")).to_be_hidden()
        assert agent.sessions.get(session.id, user_id="guest").turns == 2
        site.stop()
