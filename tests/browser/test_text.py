"""How replies are rendered."""

import pytest
from playwright.sync_api import expect

from support.browser import open_every_step, say
from turnkeeper import tool
from turnkeeper.inspector import trace_html
from turnkeeper.server import create_app
from turnkeeper.testing import RawReply, call

pytestmark = pytest.mark.slow
HOSTILE = """<img src="/stolen" onerror="alert(1)"></script><script>alert(1)</script>

![pixel](/stolen) ![remote](https://tracker.invalid/a.png) [run](javascript:alert(1)) [api](/v1/sessions)
[good](https://example.com/) **加粗** &lt;b&gt; `<i>`"""


@tool(idempotent=True)
def echo(text: str) -> str:
    """Repeat a text."""
    return text


def test_text_stays_text_in_the_page_and_in_a_saved_trace(page, site, make_agent, tmp_path):
    agent = make_agent(call("echo", text=HOSTILE), HOSTILE, tools=[echo])
    agent.send(HOSTILE, session_id="a/b <i>#")
    site.start(create_app(agent))
    page.goto(site.url)
    page.locator(".sidebar li a").click()

    reply = page.locator(".markdown")
    expect(reply).to_contain_text('<img src="/stolen" onerror="alert(1)"></script><script>alert(1)</script>')
    expect(reply).to_contain_text("加粗 <b> <i>")
    expect(reply.locator("strong")).to_have_text("加粗")
    expect(reply.locator("a")).to_have_text(["[image: remote]", "good"])
    open_every_step(page)
    expect(page.locator(":is(.chat, .inspect, .sidebar ul) :is(img, script)")).to_have_count(0)

    saved = tmp_path / "trace.html"
    saved.write_text(trace_html(agent.sessions, "a/b <i>#", "default"), "utf-8")
    page.goto(saved.as_uri())
    expect(page.locator(".step")).to_have_count(6)
    open_every_step(page)
    expect(page.locator(".kind-tool pre").last).to_have_text(HOSTILE)
    expect(page.locator("#app :is(img, script)")).to_have_count(0)


def test_a_cell_of_two_lines_shows_two_lines(page, site, make_agent):
    agent = make_agent("| Day |\n| --- |\n| Gym<br>Reading |")
    agent.send("Plan my day")
    site.start(create_app(agent))
    page.goto(site.url)
    page.locator(".sidebar li a").click()
    assert page.locator(".markdown td").inner_text() == "Gym\nReading"


def test_chinese_text_and_sums_keep_their_characters(page, site, make_agent):
    kept = ["预计3~5天，最多7~9天", "3*5*7, or 2**10 and 2**20", "见https://example.com/a，然后https://example.com了解"]
    agent = make_agent("\n\n".join([*kept, "**注意：**请保存~~旧~~ https://example.com/北京。"]))
    agent.send("多久？", session_id="s")
    site.serve(agent, page, "session=s")
    reply = page.locator(".markdown")
    expect(reply.locator("p")).to_have_text([*kept, "注意：请保存旧 https://example.com/北京。"])
    expect(reply.locator("strong, em, s")).to_have_text(["注意：", "旧"])
    expect(reply.locator("a")).to_have_text(
        ["https://example.com/a", "https://example.com", "https://example.com/北京"]
    )


@pytest.mark.parametrize(("reason", "mark"), [("length", "cut off at the token limit"), ("refusal", "refused")])
def test_a_reply_that_did_not_end_by_itself_is_marked(page, site, make_agent, reason, mark):
    site.serve(make_agent(RawReply("Once upon", finish_reason=reason)), page)
    say(page, "Tell a story")
    expect(page.locator(".turn .badge")).to_have_text(mark)
    expect(page.locator(".steps .kind-assistant .badge")).to_have_text(mark)
