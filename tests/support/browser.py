"""What the browser tests share."""

import threading
import time
from contextlib import contextmanager

import uvicorn
from playwright.sync_api import expect

from support.ports import free_port
from turnkeeper.server import create_app
from turnkeeper.testing import ScriptedModel

PATIENCE_MS = 60_000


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

    def serve(self, agent, page, route="", **options):
        self.start(create_app(agent, **options))
        page.goto(f"{self.url}#{route}")

    def kill(self):
        """Cut every connection, as the death of the process would."""
        for connection in list(self.server.server_state.connections):
            connection.loop.call_soon_threadsafe(connection.transport.abort)
        for listener in self.server.servers:
            listener.get_loop().call_soon_threadsafe(listener.close)
        self.stop()

    def stop(self):
        if self.thread:
            self.server.should_exit = True
            self.thread.join()


@contextmanager
def watched_page(browser, site):
    """Fails the test on a script error, an alert, a breach of the page's policy or a request to elsewhere."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(PATIENCE_MS)
    page.asked, faults = [], []
    page.on("request", lambda request: page.asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    with page:
        yield page
    assert faults == [], faults
    own = (site.url, f"blob:{site.url}", "file:", "data:")
    assert [url for url in page.asked if not url.startswith(own) or "stolen" in url] == []


class Stalling(ScriptedModel):
    """Begins a reply, and goes on with its script only once `released` is set."""

    def __init__(self, *replies):
        super().__init__(*replies)
        self.released = threading.Event()

    def reply_to(self, request, on_text):
        if not self.released.is_set():
            on_text("Once upon a time there was ")
            while not self.released.wait(0.05):
                on_text("")
        return super().reply_to(request, on_text)


def load_turns(agent, session_id, texts):
    history = [{"role": role, "content": text} for text in texts for role in ("user", "assistant")]
    agent.sessions.load({"history": history}, session_id=session_id)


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
