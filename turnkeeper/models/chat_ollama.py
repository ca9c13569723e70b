"""`ChatOllama`, sending whole schemas and `truncate: false`, and keeping calls as they came."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import httpx
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import BaseMessage
from langchain_ollama import ChatOllama
from ollama import ResponseError
from pydantic import PrivateAttr

from turnkeeper.models.replies import RAW, raw_calls


class RawChatOllama(ChatOllama):
    """Goes past the `ollama` client's types, which strip nested schemas, call ids and `truncate`."""

    _http: httpx.Client = PrivateAttr()

    def _create_chat_stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, **kwargs: Any
    ) -> Iterator[dict[str, Any]]:
        body = {name: value for name, value in self._chat_params(messages, stop, **kwargs).items() if value is not None}
        for wire, message in zip(body["messages"], messages, strict=True):
            if message.type == "tool":
                wire["tool_name"] = message.name
            if not wire["images"]:
                del wire["images"]
        parts: list[dict[str, Any]] = []
        done = False
        # Always streamed: hanging up is the only way to make the server stop a cancelled request.
        with self._http.stream("POST", "/api/chat", json=body | {"stream": True, "truncate": False}) as response:
            for line in _lines(response):
                if done:  # Read to the end, so that the connection can be used again.
                    continue
                said = line.setdefault("message", {})
                calls = said.get("tool_calls") or ()
                if calls or said.get("thinking"):
                    parts.append({"tool_calls": raw_calls(calls), "thinking": said.get("thinking") or ""})
                    said["tool_calls"] = [call for call in calls if _is_well_formed(call)]
                if done := line.get("done", False):
                    line |= {RAW: parts, "done_reason": line.get("done_reason") or "stop"}
                yield line
        if not done:
            raise IncompleteStreamError("The stream ended early.")


def checked(response: httpx.Response) -> httpx.Response:
    if response.is_error:
        error = ResponseError(response.read().decode(errors="replace"), response.status_code)
        vars(error)["response"] = response  # For its Retry-After.
        raise error
    return response


def _lines(response: httpx.Response) -> Iterator[dict[str, Any]]:
    """`iter_lines` also splits at Unicode line breaks, which JSON strings may hold."""
    rest = b""
    for data in chain(checked(response).iter_bytes(), [b"\n"]):
        *whole, rest = (rest + data).split(b"\n")
        for line in map(json.loads, filter(bytes.strip, whole)):
            if "error" in line:
                raise ResponseError(str(line["error"]))
            yield line


def _is_well_formed(call: dict[str, Any]) -> bool:
    """LangChain raises for any other."""
    function = call.get("function") or {}
    return isinstance(function.get("name"), str) and isinstance(function.get("arguments"), dict)
