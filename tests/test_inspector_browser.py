"""The inspector in a real Chromium, against a real server."""

import os
import shutil
import threading
import time

import pytest
import uvicorn
import yaml
from fastapi import FastAPI
from langgraph.types import interrupt
from playwright.sync_api import expect, sync_playwright

from support.ports import free_port
from turnkeeper import ModelError, tool
from turnkeeper.inspector import trace_html
from turnkeeper.server import create_app
from turnkeeper.testing import ScriptedModel, call

PATIENCE_MS = 60_000
BIG_ID = 2**63 + 1
HOSTILE = """<img src="/stolen" onerror="alert(1)"></script><script>alert(1)</script>

![pixel](/stolen) ![remote](https://tracker.invalid/a.png) [run](javascript:alert(1)) [api](/v1/sessions)
[good](https://example.com/) **加粗** &lt;b&gt; `<i>`"""


@tool(approval=True)
def pay(account: int, amount: int) -> str:
    """Pay into an account."""
    return f"Paid {amount} into {account}."


@tool(idempotent=True)
def echo(text: str) -> str:
    """Repeat a text."""
    return text


@tool
def choose() -> str:
    """Ask which seat."""
    return f"Seat {interrupt('Which seat?')}"


class Site:
    """A server that can be stopped and started again at one address."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self.thread = None

    def start(self, app):
        self.server = uvicorn.Server(uvicorn.Config(app, port=self.port, log_config=None, ws="none"))
        self.thread = threading.Thread(target=self.server.run, daemon=True)
        self.thread.start()
        while not self.server.started:
            assert self.thread.is_alive()
            time.sleep(0.01)

    def stop(self):
        if self.thread:
            self.server.should_exit = True
            self.thread.join()


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    if path is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    assert path, "CI needs chromium on PATH"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def site(make_agent):  # Named so that the server stops before its agents close.
    site = Site()
    yield site
    site.stop()


@pytest.fixture
def page(browser, site):
    """Fails the test on a script error, an alert, a breach of the page's policy or a request to elsewhere."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(PATIENCE_MS)
    page.asked, faults = [], []
    page.on("request", lambda request: page.asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield page
    page.close()
    assert faults == []
    own = (site.url, f"blob:{site.url}", "file:", "data:")
    assert [url for url in page.asked if not url.startswith(own) or "stolen" in url] == []


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def say(page, text):
    page.locator("#message").fill(text)
    page.keyboard.press("Enter")


def open_every_step(page):
    for step in page.locator(".step").all():
        if step.get_attribute("open") is None:
            step.locator("> summary").click()
        expect(step.locator("> .fold-body")).to_be_visible()


def test_an_approval_outlives_the_server_and_the_turn_can_be_forked(page, site, make_agent, model_server):
    site.start(create_app(make_agent(call("pay", account=BIG_ID, amount="5"), tools=[pay])))
    page.goto(site.url)
    say(page, "Pay five")
    expect(page.locator(".args")).to_contain_text(str(BIG_ID))
    expect(button(page, "Approve")).to_be_enabled()

    site.stop()
    button(page, "Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    agent = make_agent("Paid.", tools=[pay])
    site.start(create_app(agent))
    expect(page.get_by_role("alert")).to_be_hidden()
    page.reload()

    button(page, "Edit").click()
    arguments = page.get_by_label("Arguments")
    arguments.fill(arguments.input_value().replace(": 5", ': "lots"'))
    button(page, "Run as edited").click()
    expect(page.get_by_role("alert")).to_contain_text("still waits")
    arguments.fill(arguments.input_value().replace('"lots"', "7"))
    button(page, "Run as edited").click()
    expect(page.locator(".path li")).to_have_text(
        ["begin", "model", "validate", "approve", "tools", "model", "validate"]
    )
    assert agent.script.requests[0].messages[-1].content == f"Paid 7 into {BIG_ID}."
    open_every_step(page)
    expect(page.locator(".kind-assistant .before-after pre")).to_have_text(['value"5"', "5"])
    expect(page.locator(".sent.added h5")).to_contain_text(["assistant", "tool"])

    button(page, "Fork").click()
    page.get_by_role("dialog").get_by_label("Message").fill("Pay nothing")
    page.get_by_role("dialog").get_by_label("Model").fill("openai/mock")
    button(page, "Run the fork").click()
    expect(page.locator(".side header code")).to_have_text(["scripted", "openai/mock"])
    expect(page.locator(".side .markdown")).to_have_text(["Paid.", "All right."])
    assert [session.turns for session in agent.sessions.list()] == [1, 1]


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


def test_a_reply_streams_and_a_stopped_or_failed_turn_resumes(page, site, make_agent):
    released = threading.Event()

    class Stalling(ScriptedModel):
        def complete(self, request, settings, on_text, stream):
            if not released.is_set():
                on_text("Once upon a time there was ")
                while not released.wait(0.05):
                    on_text("")
            return super().complete(request, settings, on_text, stream)

    model = Stalling(ModelError("The model is away."), "The end.")
    site.start(create_app(make_agent(model=model)))
    page.goto(site.url)
    say(page, "Tell a story")
    expect(page.locator(".markdown")).to_contain_text("Once upon")
    button(page, "Stop").click()
    button(page, "Resume").click()
    expect(page.locator(".markdown")).to_contain_text("Once upon")
    released.set()
    expect(page.get_by_role("alert")).to_contain_text("The model is away.")
    button(page, "Resume").click()
    expect(page.locator(".markdown")).to_have_text("The end.")
    expect(page.locator(".message")).to_have_text("Tell a story")
    expect(page.locator("#message")).to_have_value("")


def test_under_a_prefix_and_a_key_each_call_gets_its_own_decision(page, site, make_agent, monkeypatch):
    monkeypatch.setenv("AGENT_API_KEYS", key := "a-key-for-this-test-only")
    payments = [call("pay", account=1, amount=1), call("pay", account=2, amount=2)]
    agent = make_agent(payments, call("choose"), "Done.", tools=[pay, choose])
    outer = FastAPI()
    outer.mount("/agent", create_app(agent))
    site.start(outer)
    page.set_viewport_size({"width": 380, "height": 700})
    page.goto(f"{site.url}agent")
    page.get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")

    say(page, "付两笔款")
    button(page.locator(".card").last, "Reject").click()
    page.keyboard.type("Too much\n")
    button(page.locator(".card").first, "Approve").click()
    page.get_by_label("Answer").fill("4A")
    button(page, "Answer").click()
    expect(page.locator(".markdown")).to_have_text("Done.")

    results = [message.content for message in agent.script.requests[-1].messages if message.role == "tool"]
    assert (results[0], "Too much" in results[1], results[2]) == ("Paid 1 into 1.", True, "Seat 4A")
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_a_long_session_is_found_paged_saved_and_deleted(page, site, make_agent):
    agent = make_agent("Hi.", "Noted.", "They counted to 60.")
    agent.send("Another matter")
    history = [{"role": role, "content": f"Number {n}"} for n in range(1, 61) for role in ("user", "assistant")]
    agent.sessions.load({"history": history}, session_id="long")
    agent.send("Zebra crossing", session_id="long")
    site.start(create_app(agent))
    page.goto(site.url)
    expect(page.locator(".sidebar li a")).to_have_count(2)
    page.keyboard.type("/zebra")
    expect(page.locator(".sidebar .match")).to_have_text(["Zebra crossing"])
    page.locator(".sidebar li a").press("Enter")

    expect(page.locator("article")).to_have_count(20)
    expect(page.locator(".kind-summary pre")).to_have_text(["nothing", "They counted to 60."])
    page.keyboard.press("k")
    expect(page.locator(".picked .message")).to_have_text("Number 60")
    page.locator(".chart svg").first.click(position={"x": 1, "y": 20})
    expect(page.locator(".picked .message")).to_have_text("Number 1")
    assert all("last=" in url for url in page.asked if "/long?" in url or "/trace" in url)

    button(page, "Save as scenario").click()
    with page.expect_download() as download:
        button(page, "Download").click()
    assert "Zebra crossing" in str(yaml.safe_load(download.value.path().read_text("utf-8")))
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.locator(".sidebar .empty")).to_be_visible()
    assert [session.title for session in agent.sessions.list()] == ["Another matter"]
