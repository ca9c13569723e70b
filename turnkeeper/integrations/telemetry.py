"""Sending OpenTelemetry spans to a collector."""

from turnkeeper.errors import missing_extra
from turnkeeper.settings import Settings


def export_from_environment(settings: Settings) -> None:
    """For the service: send spans to OTEL_EXPORTER_OTLP_ENDPOINT, unless the program has its own provider."""
    endpoint = settings.environment.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    if not endpoint:
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise missing_extra("OTEL_EXPORTER_OTLP_ENDPOINT", "otel") from None
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        name = settings.environment.get("OTEL_SERVICE_NAME", "turnkeeper")
        provider = TracerProvider(resource=Resource.create({"service.name": name}))
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{endpoint.rstrip('/')}/v1/traces")))
        trace.set_tracer_provider(provider)
