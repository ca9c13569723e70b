"""The manual's examples run, its links lead somewhere, and it lists every setting."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from turnkeeper import Agent
from turnkeeper.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(read(page))], ids=lambda page: page.name)
def test_the_examples_run(page, model_server):
    """A page's examples run in order. Their own assertions, or any exception, fail the test."""
    names = {"__name__": "example"}
    for example in EXAMPLE.findall(read(page)):
        exec(compile(example, page.name, "exec"), names)
    for agent in (value for value in names.values() if isinstance(value, Agent)):
        agent.close()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)\s]+)\)", read(page))):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_setting_is_listed():
    listed = set(re.findall(r"^\| `AGENT_(\w+)`", read(ROOT / "docs/settings.md"), re.MULTILINE))
    assert listed == {setting.name.upper() for setting in fields(Settings)} - {"ENVIRONMENT"}


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^.*\.venv/bin/pytest$", read(ROOT / "README.md"), re.MULTILINE)
    assert command in read(ROOT / "README.zh.md")
    assert command in read(ROOT / ".ci/run")
