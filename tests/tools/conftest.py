import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from turnkeeper.testing import call


@pytest.fixture
def run_tool(make_agent):
    """`run_tool(tool, args, **settings)`: the `Call` that came of one turn in which the model calls the tool."""

    def run(tool, args, user_id="default", **settings):
        agent = make_agent(call(tool.name, **args), "Done.", tools=[tool], **settings)
        return agent.send("Go.", user_id=user_id).calls[0]

    return run


@pytest.fixture
def web():
    """A local server. `web.routes[path]` maps a query to a JSON value, or to a status and one."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            query = dict(parse_qsl(url.query))
            server.seen.append((url.path, query, self.headers))
            reply = server.routes[url.path](query)
            status, body = reply if isinstance(reply, tuple) else (200, reply)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.routes, server.seen, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
