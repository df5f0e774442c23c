"""A raw result as a model: tolerantly, or under `strict` exactly as the agreed revision defines it."""

from __future__ import annotations

from typing import Any

from sansmcp_core.client.runner import Runner
from sansmcp_core.models import codec
from sansmcp_core.protocol.errors import ProtocolError, excerpt, foreign_code, refused_by_strict
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.methods import CLIENT_REQUESTS, Method


def read_result(run: Runner[Any], method: Method, raw: Json) -> Any:
    if run.request.result_type is None and method is CLIENT_REQUESTS.get(method.name):
        return _read(run, method, raw)
    with foreign_code():  # the type may be the application's, and one that nothing can be read as
        return _read(run, method, raw)


def _read(run: Runner[Any], method: Method, raw: Json) -> Any:
    kind = run.request.result_type or method.result_type
    if kind is None or kind is dict:
        return raw
    connection = run.connection
    if connection.config.strict:
        for departure in codec.departures(raw, kind, connection.revision):
            raise refused_by_strict(f"The result of {method.name} is malformed: {departure}", raw)
    try:
        return codec.structurer(kind)(raw)
    except codec.ShapeError as flaw:
        if method.items and isinstance(raw.get(method.items), list):
            return _read_good_items(run, method.items, kind, raw, method.name)
        raise ProtocolError(f"The result of {method.name} is malformed: {flaw}", raw) from None


def _read_good_items(run: Runner[Any], key: str, kind: Any, raw: Json, name: str) -> Any:
    """One bad entry does not hide the rest of a list."""
    read = codec.structurer(kind)
    good = []
    for index, item in enumerate(raw[key]):
        try:
            read({key: [item]})
        except codec.ShapeError as flaw:
            label = item.get("name") if isinstance(item, dict) else None
            what = repr(excerpt(label)) if isinstance(label, str) else f"entry {index}"
            run.port.warn(
                "list", f"{name}: {what} is malformed and left out: {str(flaw).replace('[0]', f'[{index}]', 1)}"
            )
        else:
            good.append(item)
    try:
        return read({**raw, key: good})
    except codec.ShapeError as flaw:
        raise ProtocolError(f"The result of {name} is malformed: {flaw}", raw) from None
