"""Spans and durations, for programs that have loaded OpenTelemetry. Others never import this module.

The core's `Observation` says what to record.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from time import perf_counter
from typing import Any, Protocol

from attrs import evolve
from opentelemetry import context, metrics, propagate, trace

from sansmcp_core import Call, Ready, Redactor, Request, __version__
from sansmcp_core.protocol.observation import Observation

OPERATION_DURATION, SESSION_DURATION = "mcp.client.operation.duration", "mcp.client.session.duration"
BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)  # seconds, as the conventions advise


class Observed(Protocol):
    """What is needed of an `Engine`."""

    network: dict[str, str | None]
    secrets: Redactor
    observers: dict[Request[Any], Callable[[Call[Any]], None]]

    @property
    def server(self) -> Ready | None: ...


def is_set_up() -> bool:
    """False if some library has only imported OpenTelemetry, so that there is nothing to record or to pass on."""
    has_tracer = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    return bool(has_tracer or context.get_current() or _histogram(metrics.get_meter_provider(), OPERATION_DURATION))


@contextmanager
def span_of(request: Request[Any], engine: Observed) -> Iterator[tuple[Request[Any], Observation]]:
    """Gives the request with the trace context in its `meta`, and the observation to `end` with its result."""
    durations = _histogram(metrics.get_meter_provider(), OPERATION_DURATION)
    version = server.protocol_version if (server := engine.server) else None
    seen, began = Observation(version, request, **engine.network), perf_counter()
    seen.details = {name: engine.secrets.hide(str(value)) for name, value in seen.details.items()}  # a resource's URI
    with trace.get_tracer("sansmcp", __version__).start_as_current_span(
        seen.name,
        kind=trace.SpanKind.CLIENT,
        attributes=seen.attributes | seen.details,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        carried: dict[str, str] = {}
        propagate.inject(carried)
        # A copy even with nothing to carry, since middleware may have one request in several calls at once.
        request = evolve(request, meta={**carried, **(request.meta or {})} if carried else request.meta)
        engine.observers[request] = seen.note_call
        try:
            yield request, seen
        except BaseException as error:
            seen.end(error)
            raise
        finally:
            del engine.observers[request]
            span.set_attributes({**seen.attributes, **seen.details})
            if seen.failed:
                span.set_status(trace.StatusCode.ERROR)  # with no message, which may quote arguments or stderr
            if durations is not None:
                durations.record(perf_counter() - began, seen.attributes)


def time_session(server: Ready, network: dict[str, str | None]) -> Callable[[Exception | None], None]:
    """Returns what to call when the session that has just begun is over, with the error that ended it, if any."""
    seen, began = Observation(server.protocol_version, None, **network), perf_counter()

    def end(error: Exception | None) -> None:
        seen.end(error)
        if (durations := _histogram(metrics.get_meter_provider(), SESSION_DURATION)) is not None:
            durations.record(perf_counter() - began, seen.attributes)

    return end


@lru_cache(maxsize=4)
def _histogram(provider: metrics.MeterProvider, name: str) -> metrics.Histogram | None:
    """None for the API's own providers, which stand in until a program sets one up."""
    if type(provider).__module__.startswith(metrics.__name__):
        return None
    meter = provider.get_meter("sansmcp", __version__)
    try:
        return meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=BUCKETS)
    except TypeError:  # the program chose the version, and an older one takes no advice
        return meter.create_histogram(name, "s")
