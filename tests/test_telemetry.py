import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.model_server import Reply, calls
from turnkeeper import ModelError


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


def look(word: str) -> str:
    return "private result"


@pytest.mark.parametrize("content", [False, True])
async def test_a_turn_is_one_tree_of_spans_with_content_only_on_request(make_agent, model_server, spans, content):
    model_server.script = [calls("look", word="private word"), "private reply"]
    await make_agent(model=None, tools=[look], otel_content=content).asend("private question", session_id="s")
    *children, root = spans()
    assert [span.name for span in spans()] == ["chat mock", "execute_tool look", "chat mock", "invoke_agent turnkeeper"]
    assert {span.parent.span_id for span in children} == {root.context.span_id}
    assert children[0].kind == trace.SpanKind.CLIENT and children[0].attributes["gen_ai.provider.name"] == "openai"
    assert (root.attributes["gen_ai.conversation.id"], root.attributes["gen_ai.usage.input_tokens"]) == ("s", 20)
    assert ["private" in span.to_json() for span in children] == [content] * 3


def test_a_failure_gives_its_type_and_not_its_text(make_agent, model_server, spans):
    model_server.script = [Reply("private detail", status=400)]
    with pytest.raises(ModelError):
        make_agent(model=None).send("Hi")
    assert [span.attributes["error.type"] for span in spans()] == ["ModelError"] * 2
    assert not any("private" in span.to_json() for span in spans())
