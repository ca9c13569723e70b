"""OpenTelemetry spans in the GenAI conventions. Without the `otel` extra they cost nothing."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

from turnkeeper.common.environment import redact
from turnkeeper.common.text import to_json
from turnkeeper.exchange import PromptMessage, RawReply, Request

_PROVIDERS = {
    "google_genai": "gcp.gemini",
    "bedrock": "aws.bedrock",
    "mistralai": "mistral_ai",
    "xai": "x_ai",
}


class _Settings(Protocol):
    """The two settings that a span reads."""

    @property
    def otel_content(self) -> bool: ...
    @property
    def environment(self) -> Mapping[str, str]: ...


class Span:
    """Attribute names are given without their `gen_ai.` prefix."""

    def __init__(self, span: Any, settings: _Settings) -> None:
        self._span = span if span is not None and span.is_recording() else None
        self._settings = settings

    def set(self, attributes: Mapping[str, Any]) -> None:
        if self._span is not None:
            self._span.set_attributes({f"gen_ai.{k}": v for k, v in attributes.items() if v is not None})

    def content(self, name: str, value: Callable[[], Any]) -> None:
        """`value` is only worked out when content is wanted."""
        if self._span is not None and self._settings.otel_content:
            self.set({name: redact(to_json(value()), self._settings.environment)})

    def fail(self, kind: str) -> None:
        if self._span is not None:
            from opentelemetry.trace import StatusCode

            self._span.set_attribute("error.type", kind)
            self._span.set_status(StatusCode.ERROR)


@contextmanager
def span(operation: str, subject: str, attributes: Mapping[str, Any], settings: _Settings) -> Iterator[Span]:
    trace = _trace_api()
    if trace is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):  # Nobody collects them.
        yield Span(None, settings)
        return
    # An exception's text may hold content, so only its type is recorded.
    with trace.get_tracer("turnkeeper").start_as_current_span(
        f"{operation} {subject}",
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        record_exception=False,
        set_status_on_exception=False,
    ) as started:
        current = Span(started, settings)
        current.set({"operation.name": operation, **attributes})
        try:
            yield current
        except Exception as error:
            current.fail(type(error).__name__)
            raise


def model_attributes(name: str, session_id: str) -> dict[str, Any]:
    provider, _, model = name.partition("/")
    return {
        "provider.name": _PROVIDERS.get(provider, provider),
        "request.model": model or provider,
        "conversation.id": session_id,
    }


def usage_attributes(input_tokens: int, output_tokens: int) -> dict[str, Any]:
    return {"usage.input_tokens": input_tokens, "usage.output_tokens": output_tokens}


def describe_exchange(current: Span, request: Request, reply: RawReply) -> None:
    current.set(usage_attributes(reply.input_tokens, reply.output_tokens))
    current.set({"response.finish_reasons": [reply.finish_reason]})
    current.content("input.messages", lambda: [{"role": m.role, "parts": _parts(m)} for m in request.messages])
    current.content("output.messages", lambda: [_output(reply)])


def _parts(message: PromptMessage) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"type": "tool_call_response", "id": message.call_id, "response": message.content}]
    return _text_and_calls(message.content, [(call.id, call.name, call.args) for call in message.calls])


def _output(reply: RawReply) -> dict[str, Any]:
    parts = _text_and_calls(reply.text, [(call.id, call.name, call.arguments) for call in reply.calls])
    return {"role": "assistant", "parts": parts, "finish_reason": reply.finish_reason}


def _text_and_calls(text: str, calls: list[tuple[str, str, Any]]) -> list[dict[str, Any]]:
    made = [{"type": "tool_call", "id": id, "name": name, "arguments": args} for id, name, args in calls]
    return [{"type": "text", "content": text}, *made] if text else made


@cache
def _trace_api() -> Any:
    try:
        from opentelemetry import trace
    except ImportError:
        return None
    return trace
