"""Strict stand-ins for cloud providers: what each sends with a reply, and the requests that it refuses."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

SIGNATURE = "c2lnbmVk"
THOUGHT = "I should think."
SKIP = "skip_thought_signature_validator"
DETAILS = [{"type": "reasoning.encrypted", "data": SIGNATURE, "format": "google-gemini-v1", "index": 0}]
_USUAL_KEYS = {"role", "content", "tool_calls", "tool_call_id"}


@dataclass
class Provider:
    model: str
    rule: Callable = lambda path, body: None
    marks: dict = field(default_factory=dict)
    """Fields of `Reply` that the provider fills."""
    call_id: str = "call_{number}"

    def serve(self, server, *replies):
        def dressed(reply):
            made = enumerate(reply.calls, 10 * len(server.requests))
            ids = [self.call_id.format(name=name, number=number) for number, (name, _) in made]
            return replace(reply, ids=ids, **self.marks)

        server.rule, server.script = self.rule, [dressed(reply) for reply in replies]


def point_at(server, monkeypatch):
    for variable in ("ANTHROPIC_API_URL", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.setenv(variable, server.url)
    monkeypatch.delenv("GOOGLE_GENAI_USE_VERTEXAI", raising=False)
    for variable in ("ANTHROPIC_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(variable, "not-a-real-key")


def pose_as_openai(server, monkeypatch):
    """The official host stays in the settings, and its requests are handed to the local server."""
    import httpx2

    send = httpx2.HTTPTransport.handle_request

    def handle(transport, request):
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=urlsplit(server.url).port)
        return send(httpx2.HTTPTransport(), request)

    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", handle)
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")


def assistants(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def call_ids(body):
    return [call["id"] for message in assistants(body) for call in message.get("tool_calls", ())]


def chat_rule(check=lambda body: None, takes=()):
    def rule(path, body):
        if unknown := {key for message in body["messages"] for key in message} - _USUAL_KEYS - set(takes):
            return f"'messages.2' : the following must be satisfied: property '{unknown.pop()}' is unsupported"
        if "extra_content" not in takes and "extra_content" in json.dumps(body):
            return "property 'extra_content' is unsupported"
        answered = [message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"]
        if answered != call_ids(body) or len(set(answered)) < len(answered):
            return "Each call needs an id of its own, and one result."
        return check(body)

    return rule


def openai(path, body):
    if not path.endswith("/responses"):
        return "Function tools are not supported in /v1/chat/completions. Please use /v1/responses instead."
    if re.search(r'"type": "array"(?!, "items")', json.dumps(body.get("tools"))):
        return "Invalid schema for function: array schema missing items."
    for before, item in zip(body["input"], body["input"][1:], strict=False):
        if item["type"] == "reasoning" and item.get("encrypted_content") != SIGNATURE:
            return "Item not found. Items are not persisted when `store` is set to false."
        if item["type"] == "function_call" and item["call_id"][:5] == "call_" and before.get("role") == "user":
            return "Item of type 'function_call' was provided without its required 'reasoning' item."
    made, answered = (
        [item["call_id"] for item in body["input"] if item["type"] == kind]
        for kind in ("function_call", "function_call_output")
    )
    return "No tool output found for function call." if made != answered else None


def deepseek(body):
    if body.get("tools") and any(m.get("reasoning_content") not in ("", THOUGHT) for m in assistants(body)):
        return "The `reasoning_content` in the thinking mode must be passed back to the API."
    return None


def gemini_compatible(body):
    for message in assistants(body):
        for call in message.get("tool_calls", ())[:1]:
            wanted = SIGNATURE if call["id"].startswith("call_") else SKIP
            if call.get("extra_content") != {"google": {"thought_signature": wanted}}:
                return "Function call is missing a thought_signature in functionCall parts."
    return None


def openrouter(body):
    own = (m for m in assistants(body) if any(c["id"].startswith("call_") for c in m.get("tool_calls", ())))
    return "Reasoning details must be preserved." if any(m.get("reasoning_details") != DETAILS for m in own) else None


def ids_like(pattern):
    return lambda body: next((f"Bad id {id}" for id in call_ids(body) if not re.fullmatch(pattern, id)), None)


def dashscope(body):
    return None if body.get("stream") else "parameter.enable_thinking must be set to false for non-streaming calls"


def anthropic(path, body):
    for message in assistants(body):
        blocks = [] if isinstance(message["content"], str) else message["content"]
        thought = {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}
        if any(block["type"] not in ("text", "tool_use") and block != thought for block in blocks):
            return "Invalid `signature` in `thinking` block"
        ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if not all(re.fullmatch(r"[\w-]+", id) for id in ids):
            return "tool_use.id: String should match pattern"
        if any(id.startswith("toolu_") for id in ids) and blocks[0] != thought:
            return "Expected `thinking` or `redacted_thinking`, but found `tool_use`."
    return None if "cache_control" in json.dumps(body) else "Nothing would be cached."


def prefix_signature(body, messages):
    """Current Claude models bind a thinking block to the system prompt, the tools and the messages before it."""

    def plain(content):
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
        return [block | {"cache_control": None} for block in blocks if block.get("type") != "thinking"]

    prefix = [plain(body.get("system")), plain(body.get("tools")), [plain(each["content"]) for each in messages]]
    return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()


def thinking_blocks(body):
    """Each with the place of its message."""
    contents = ((place, each["content"]) for place, each in enumerate(body["messages"]))
    return [
        (at, block) for at, own in contents if isinstance(own, list) for block in own if block["type"] == "thinking"
    ]


def binds_thinking(server, has_beta=True):
    def rule(path, body):
        if binding := body.get("thinking", {}).get("block_binding"):
            allowed = has_beta and "thinking-binding-controls" in server.headers.get("anthropic-beta", "")
            assert binding == {"prefix_mismatch_behavior": "drop_block"}
            return None if allowed else "thinking.block_binding: Extra inputs are not permitted"
        stale = any(b["signature"] != prefix_signature(body, body["messages"][:at]) for at, b in thinking_blocks(body))
        return stale and (
            "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different "
            'conversation. Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
        )

    return rule


def gemini(path, body):
    contents = body["contents"]
    asked = max(i for i, each in enumerate(contents) if each["role"] == "user" and "text" in each["parts"][-1])
    for content in contents[asked:]:
        for part in [part for part in content["parts"] if "functionCall" in part][:1]:
            if part.get("thoughtSignature") not in (SIGNATURE, SKIP):
                return "Function call is missing a thought_signature in functionCall parts."
    return None


THINKS = {"reasoning": THOUGHT, "signature": SIGNATURE}
PROVIDERS = {
    "ollama": Provider("ollama/mock", marks={"reasoning": THOUGHT}),
    "openai": Provider("openai/gpt-5.6", openai, THINKS),
    "deepseek": Provider("openai/thinker", chat_rule(deepseek, ["reasoning_content"]), {"reasoning": THOUGHT}),
    "groq": Provider("openai/gpt-oss", chat_rule(takes=["reasoning"]), {"fields": {"reasoning": THOUGHT}}),
    "gemini-compatible": Provider(
        "openai/flash", chat_rule(gemini_compatible, ["extra_content"]), {"signature": SIGNATURE}
    ),
    "openrouter": Provider(
        "openai/routed", chat_rule(openrouter, ["reasoning_details"]), {"fields": {"reasoning_details": DETAILS}}
    ),
    "mistral": Provider("openai/large", chat_rule(ids_like(r"[A-Za-z0-9]{9}")), call_id="Abc{number:06}"),
    "kimi": Provider("openai/kimi-k2", chat_rule(ids_like(r"functions\.\w+:\d+")), call_id="functions.{name}:{number}"),
    "dashscope": Provider("openai/qwen3-32b", chat_rule(dashscope)),
    "anthropic": Provider("anthropic/claude-sonnet-4-6", anthropic, THINKS, "toolu_{number}"),
    "gemini": Provider("google_genai/gemini-3-flash-preview", gemini, {"signature": SIGNATURE}),
}
