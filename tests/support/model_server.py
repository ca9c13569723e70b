"""A local server that speaks Ollama's and OpenAI's chat protocols, written from their docs."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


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


def calls(name, **args):
    return Reply(calls=[(name, args)])


class ModelServer(ThreadingHTTPServer):
    """Answers from `script`, then through `default(body)`. `requests` holds each chat request's body."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, *script, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.script = list(script)
        self.default = lambda body: "All right."
        self.requests = []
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
        self.server.requests.append(body)
        reply = self.server.script.pop(0) if self.server.script else self.server.default
        reply = reply(body) if callable(reply) else reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        time.sleep(reply.delay)
        ollama = self.path == "/api/chat"
        if reply.status != 200:
            return self.answer(
                {"error": reply.text if ollama else {"message": reply.text}}, reply.status, reply.headers
            )
        if ollama:
            return self.stream("application/x-ndjson", (f"{dumps(line)}\n" for line in _ollama_lines(reply)))
        if self.path.endswith("/responses"):
            return self.answer(_response(reply))
        if body.get("stream"):
            events = (f"data: {dumps(chunk)}\n\n" for chunk in _openai_chunks(reply))
            return self.stream("text/event-stream", [*events, "data: [DONE]\n\n"])
        message = {"role": "assistant", "content": reply.text or None, "tool_calls": _openai_calls(reply) or None}
        choice = {"index": 0, "message": message | _reasoning(reply), "finish_reason": reply.finish}
        return self.answer(_ENVELOPE | {"choices": [choice], "usage": _USAGE})

    def answer(self, value, status=200, headers=None):
        data = dumps(value).encode()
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


_USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
_ENVELOPE = {"id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": "mock"}


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def _pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def _reasoning(reply):
    return {"reasoning_content": reply.reasoning} if reply.reasoning else {}


def _openai_calls(reply):
    return [
        {
            "id": f"call_{place}",
            "type": "function",
            "function": {"name": name, "arguments": args if isinstance(args, str) else dumps(args)},
        }
        for place, (name, args) in enumerate(reply.calls)
    ]


def _openai_chunks(reply):
    deltas = [{"role": "assistant", **_reasoning(reply)}, *({"content": piece} for piece in _pieces(reply.text))]
    for index, call in enumerate(_openai_calls(reply)):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        for piece in _pieces(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield from (_ENVELOPE | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
    if reply.stream_error:
        yield {"error": {"message": reply.stream_error}}
    elif reply.finish:
        yield _ENVELOPE | {"choices": [{"index": 0, "delta": {}, "finish_reason": reply.finish}]}
        yield _ENVELOPE | {"choices": [], "usage": _USAGE}


def _response(reply):
    span = {"start_index": 0, "end_index": len(reply.text)}
    notes = [{"type": "url_citation", "url": url, "title": "A page", **span} for url in reply.sources]
    content = [{"type": "output_text", "text": reply.text, "annotations": notes}]
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
    return {"id": "resp_1", "object": "response", "created_at": 0, "model": "mock", "output": [message]}


def _ollama_lines(reply):
    made = [{"function": {"name": name, "arguments": args}} for name, args in reply.calls]
    messages = [{"thinking": reply.reasoning}, *({"content": piece} for piece in _pieces(reply.text))]
    for message in (*messages, {"tool_calls": made}):
        yield {"message": {"role": "assistant", "content": ""} | message, "done": False}
    if reply.stream_error:
        yield {"error": reply.stream_error}
    elif reply.finish:
        done = {"done": True, "done_reason": reply.finish, "prompt_eval_count": 10, "eval_count": 5}
        yield {"message": {"role": "assistant", "content": ""}} | done
