"""Spans and durations, as OpenTelemetry's own SDK collects them."""

import json
from urllib.parse import urlsplit

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import sansmcp
from sansmcp import Client, SyncClient
from sansmcp.testing import ScriptedServer
from sansmcp_core import Redactor
from sansmcp_core.testing import steps
from tests.adapters import shop
from tests.adapters.support import obedient
from tests.adapters.threaded import Threaded
from tests.referees import OFFICIAL

VERSION = {"mcp.protocol.version": "2026-07-28"}
TOOL_CALL = {**VERSION, "mcp.method.name": "tools/call", "gen_ai.operation.name": "execute_tool"}


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)  # the real setter works once a process
    return exporter.get_finished_spans


@pytest.mark.anyio
@pytest.mark.parametrize("connect", [Client, Threaded])
async def test_a_call_is_a_span_whose_context_reaches_the_server(spans, connect):
    traced = []
    async with connect(obedient(), trace=lambda _, message: traced.append(message)) as client:
        with trace.get_tracer("test").start_as_current_span("outer"):
            result = await client.call_tool("params['_meta']", {"key": "secret"}, meta={"com.example/mine": 1})
    span, outer = spans()
    meta = json.loads(result.content[0].text)
    assert meta["traceparent"].startswith(f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}")
    assert meta["com.example/mine"] == 1
    assert (span.name, span.kind, span.parent) == ("tools/call params['_meta']", trace.SpanKind.CLIENT, outer.context)
    [id] = [str(each["id"]) for each in traced if each.get("method") == "tools/call"]
    own = {"gen_ai.tool.name": "params['_meta']", "jsonrpc.request.id": id, "network.transport": "pipe"}
    assert dict(span.attributes) == TOOL_CALL | own


def test_a_span_says_where_the_server_is(spans):
    with SyncClient(sansmcp.StdioServerParameters("sansmcp", ["demo"])) as client:
        client.list_tools()
    with OFFICIAL.serve("http") as url, SyncClient(f"{url}?key=secret") as client:
        client.list_tools()
    names = "network.transport", "server.address", "server.port"
    assert [[span.attributes.get(name) for name in names] for span in spans()] == [
        ["pipe", None, None],
        ["tcp", "127.0.0.1", urlsplit(url).port],
    ]
    assert "secret" not in spans()[1].to_json()


def test_one_of_many_users_has_spans_too(spans):
    with ScriptedServer().listening() as url, sansmcp.SyncIdentities(url) as users:
        users.for_user("ann").call_tool("echo")
    [span] = spans()
    assert span.attributes["server.port"] == urlsplit(url).port and "jsonrpc.request.id" in span.attributes


def test_failures_mark_their_spans(spans):
    with SyncClient(shop.build()) as client:
        client.call_tool("fail", {"message": "no"})
        with pytest.raises(sansmcp.ServerError) as caught:
            client.read_resource("books://nothing?key=secret")
    marks = [(span.attributes["error.type"], span.status.status_code) for span in spans()]
    assert marks == [("tool_error", trace.StatusCode.ERROR), (str(caught.value.code), trace.StatusCode.ERROR)]
    assert spans()[1].attributes["rpc.response.status_code"] == str(caught.value.code)
    assert spans()[1].attributes["mcp.resource.uri"] == "books://nothing"
    assert "secret" in str(caught.value)
    assert "secret" not in spans()[1].to_json()


def test_a_span_has_none_of_the_connections_secrets(spans):
    with SyncClient(shop.build(), secrets=Redactor(["sesame"])) as client, pytest.raises(sansmcp.ServerError):
        client.read_resource("books://sesame/1")
    assert spans()[0].attributes["mcp.resource.uri"] == "books://<hidden>/1"


def test_imported_and_not_set_up_it_only_passes_on_a_context(monkeypatch):
    monkeypatch.setattr(trace, "get_tracer_provider", trace.ProxyTracerProvider)
    inherited = trace.NonRecordingSpan(trace.SpanContext(trace_id=7, span_id=8, is_remote=True))
    with SyncClient(obedient()) as client:
        with trace.use_span(inherited):
            assert f"00-{7:032x}-" in client.call_tool("params['_meta']").content[0].text
        monkeypatch.delattr(trace, "get_tracer")
        assert "traceparent" not in client.call_tool("params['_meta']").content[0].text


@pytest.fixture
def durations(monkeypatch):
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: provider)

    def points(name):
        [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
        [metric] = [each for each in scope.metrics if each.name == name]
        assert metric.unit == "s"
        return metric.data.data_points

    return points


def test_calls_are_timed_even_with_no_tracing(durations):
    with SyncClient(ScriptedServer()) as client:
        for uri in "a:/1", "a:/2":
            client.call_tool("echo")
            with pytest.raises(sansmcp.ServerError):
                client.read_resource(uri)
    points = durations("mcp.client.operation.duration")
    failure = {"error.type": "-32602", "rpc.response.status_code": "-32602"}
    assert [(each.count, each.attributes) for each in points] == [
        (2, {**TOOL_CALL, "gen_ai.tool.name": "echo"}),
        (2, {**VERSION, "mcp.method.name": "resources/read", **failure}),
    ]
    assert points[0].sum > 0
    assert points[0].explicit_bounds[-1] == 300


def test_each_session_is_timed_once_with_the_error_that_ended_it(durations):
    with SyncClient(ScriptedServer(script=[steps.Crash()])) as client:
        with pytest.raises(sansmcp.ConnectionClosedError) as caught:
            client.call_tool("echo")
        client.call_tool("echo")
    client.close()
    assert [(each.count, each.attributes) for each in durations("mcp.client.session.duration")] == [
        (1, {**VERSION, "error.type": type(caught.value).__name__}),
        (1, VERSION),
    ]
