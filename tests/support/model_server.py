"""A local server that speaks the chat protocols of Ollama, OpenAI, Anthropic and Gemini."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import wire_formats
from support.wire_formats import dumps


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments as a dict or a raw string)
    finish: str | None = "stop"  # None: the stream ends early
    reasoning: str = ""
    delay: float = 0
    status: int = 200  # any other: `text` is the error
    stream_error: str = ""
    sources: list = field(default_factory=list)  # cited by the Responses API's web search
    headers: dict = field(default_factory=dict)
    page: bool = False  # `text` is sent as HTML, in place of any protocol
    refusal: str = ""
    signature: str = ""  # of the reasoning, where the protocol has one
    ids: list = field(default_factory=list)  # of the calls
    fields: dict = field(default_factory=dict)  # more for a Chat Completions message, or for an error
    deltas: list = field(default_factory=list)  # sent as they are in a Chat Completions stream
    input_tokens: int = 10


def calls(name, **args):
    return Reply(calls=[(name, args)])


class ModelServer(ThreadingHTTPServer):
    """Answers from `script`, then through `default(body)`. `requests` holds each chat request's body.

    `rule(path, body)` may give the reason to refuse a request with a 400. Such a request goes to `refused`.
    `received` holds the bodies of both kinds, and `headers` those of the last request.
    """

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, *script, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.script = list(script)
        self.default = lambda body: "All right."
        self.requests = []
        self.paths = []
        self.rule = lambda path, body: None
        self.refused = []
        self.received = []
        self.headers = {}
        self.installed = ["mock:latest"]
        self.shown = {
            "capabilities": ["completion", "tools"],
            "model_info": {"general.parameter_count": 7.6e9, "llama.context_length": 32768},
        }
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {"OLLAMA_HOST": self.url, "OPENAI_BASE_URL": f"{self.url}/v1", "AGENT_MODEL": "openai/mock"}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        names = self.server.installed
        self.answer({"models": [{"name": name} for name in names], "data": [{"id": name} for name in names]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/api/show":
            known = {body["model"], f"{body['model']}:latest"} & set(self.server.installed)
            return self.answer(self.server.shown) if known else self.answer({"error": "model not found"}, 404)
        self.server.received.append(body)
        self.server.headers = self.headers
        if reason := self.server.rule(self.path, body):
            self.server.refused.append(reason)
            return self.answer(wire_formats.of(self.path).error(reason, 400), 400)
        self.server.requests.append(body)
        self.server.paths.append(self.path)
        reply = self.server.script.pop(0) if self.server.script else self.server.default
        reply = reply(body) if callable(reply) else reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        time.sleep(reply.delay)
        form = wire_formats.of(self.path)
        if reply.page:
            return self.answer(reply.text, reply.status, {"Content-Type": "text/html"})
        if reply.status != 200:
            error = form.error(reply.text, reply.status)
            error |= {"error": error["error"] | reply.fields} if reply.fields else {}
            return self.answer(error, reply.status, reply.headers)
        if body.get("stream") or ":stream" in self.path:
            return self.stream(form.stream_type, form.stream(reply, body))
        return self.answer(form.whole(reply, body))

    def answer(self, value, status=200, headers=None):
        data = (value if isinstance(value, str) else dumps(value)).encode()
        self.send_response(status)
        for header in {"Content-Type": "application/json", "Content-Length": len(data), **(headers or {})}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    def stream(self, kind, parts):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for data in (*(part.encode() for part in parts), b""):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
