"""The conversation that every agent has, and the mock server that plays the model's part in it."""

import itertools
import json
import os
import random
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

SYSTEM_PROMPT = "You are a helpful assistant."
_SYLLABLES = [consonant + vowel for consonant in "bdfghklmnprstvz" for vowel in "aeiou"]
# Made-up words, as unevenly frequent as a language's, so that an index has real work.
_WORDS = ["".join(parts) for size in (1, 2) for parts in itertools.product(_SYLLABLES, repeat=size)]
_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
_QUESTION = re.compile(r"Question (\d+): [a-z ]+\?\Z")


def prose(seed: str, length: int) -> str:
    return " ".join(random.Random(seed).choices(_WORDS, cum_weights=_WEIGHTS, k=length // 2))[:length]


def subject(turn: int) -> str:
    """Three rare words. Each subject comes up five times, 20 turns apart, so four turns in five have a past."""
    choose = random.Random(f"subject {(turn - 1) // 100} {turn % 20}").choices
    return " ".join("".join(choose(_SYLLABLES, k=4)) for _ in range(3))


def question(turn: int) -> str:
    return f"Question {turn}: {subject(turn)} {prose(f'question {turn}', 100)}"[:99] + "?"


def answer(turn: int) -> str:
    return f"{subject(turn)} {prose(f'answer {turn}', 399)}"[:399] + "."


def look_up(number: int) -> str:
    """Look up a record by its number."""
    return prose(f"record {number}", 99) + "."


class MockServer(ThreadingHTTPServer):
    """Speaks Chat Completions. `fresh_bytes` adds up what each prompt does not share with the start of the last."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.fresh_bytes = self.requests = self.recalls = 0
        self._previous = b""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply(self, body: dict[str, Any]) -> dict[str, Any]:
        messages = body["messages"]
        prompt = "".join(_as_prompt(part) for part in (*body.get("tools", ()), *messages)).encode()
        self.fresh_bytes += len(prompt) - len(os.path.commonprefix([prompt, self._previous]))  # noqa: RUF071
        self._previous = prompt
        self.requests += 1
        last = messages[-1]
        if last["role"] == "tool":
            return {"content": answer(int(last["tool_call_id"].removeprefix("call_")))}
        if asked := _QUESTION.search(last["content"]):
            self.recalls += last["content"].startswith("<records>")
            function = {"name": "look_up", "arguments": f'{{"number":{asked[1]}}}'}
            return {
                "content": None,
                "tool_calls": [{"id": f"call_{asked[1]}", "type": "function", "function": function}],
            }
        return {"content": f"<summary>{prose(f'summary {self.requests}', 380)}.</summary>"}


def _as_prompt(part: dict[str, Any]) -> str:
    return json.dumps({name: value for name, value in part.items() if value}, sort_keys=True, separators=(",", ":"))


class _Handler(BaseHTTPRequestHandler):
    server: MockServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        message = self.server.reply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        finish = "tool_calls" if "tool_calls" in message else "stop"
        completion = {
            "id": f"chatcmpl-{self.server.requests}",
            "object": "chat.completion",
            "created": 1,
            "model": "mock",
            "choices": [{"index": 0, "message": {"role": "assistant"} | message, "finish_reason": finish}],
            "usage": {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100},
        }
        data = json.dumps(completion).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
