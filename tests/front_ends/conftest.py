"""The real JavaScript clients, in Node, against a real server."""

import json
import select
import subprocess
from contextlib import ExitStack

import pytest
from test_server_sockets import serving

from support.node import FRONT_ENDS, node_modules

PATIENCE = 120


class ClientError(Exception):
    """What the JavaScript threw."""


@pytest.fixture
def connect(make_agent):  # Named so that the server stops before its agents close.
    """`js = connect(agent)`; then `js(code)` runs code that has driver.js's `chat` and `agent` in scope."""
    node_modules()
    with ExitStack() as stack:

        def connected(agent, **options):
            http = stack.enter_context(serving(agent, **options))
            command = ["node", str(FRONT_ENDS / "driver.js"), str(http.base_url).rstrip("/")]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
            node = stack.enter_context(subprocess.Popen(command, **pipes))
            stack.callback(node.kill)

            def js(code):
                print(json.dumps(code), file=node.stdin, flush=True)
                assert select.select([node.stdout], [], [], PATIENCE)[0], f"No answer to: {code}"
                outcome = json.loads(node.stdout.readline())
                if "error" in outcome:
                    raise ClientError(outcome["error"])
                return outcome["value"]

            return js

        yield connected
