import pytest

from sansmcp_core import models
from sansmcp_core.models.codec import fields_of
from sansmcp_core.protocol import methods
from sansmcp_core.protocol.methods import Method
from sansmcp_core.protocol.revisions import REVISIONS, Span
from tests import spec_data

TABLES = {
    ("client_to_server", "request"): methods.CLIENT_REQUESTS,
    ("client_to_server", "notification"): methods.CLIENT_NOTIFICATIONS,
    ("server_to_client", "request"): methods.SERVER_REQUESTS,
    ("server_to_client", "notification"): methods.SERVER_NOTIFICATIONS,
    ("server_to_client", "input_request"): methods.INPUT_REQUESTS,
}


def test_the_tables_equal_the_published_list():
    ours = {
        (*where, name): [revision for revision in REVISIONS if revision in method.span]
        for where, table in TABLES.items()
        for name, method in table.items()
    }
    assert ours == {(row["direction"], row["kind"], row["method"]): row["revisions"] for row in spec_data.methods()}


@pytest.mark.parametrize("table", [methods.CLIENT_NOTIFICATIONS, methods.SERVER_NOTIFICATIONS])
def test_a_notification_has_the_model_of_its_method(table):
    for name, method in table.items():
        assert fields_of(method.result_type)["method"].default == name
        assert fields_of(method.result_type)["params"].type in (method.params_type, method.params_type | None)


def test_traits_agree_with_the_models():
    for method in methods.CLIENT_REQUESTS.values():
        assert method.cacheable == issubclass(method.result_type, models.CacheableResult)
        assert method.takes_input == issubclass(method.params_type, models.InputResponseRequestParams)
        assert bool(method.items) == issubclass(method.result_type, models.PaginatedResult)
        assert method.items is None or method.items in fields_of(method.result_type)
        assert method.named_by is None or method.named_by in fields_of(method.params_type)


def test_only_what_may_change_something_is_unsafe():
    unsafe = {name for name, method in methods.CLIENT_REQUESTS.items() if not method.safe}
    assert unsafe == {"initialize", "tools/call", "tasks/cancel"}


def test_types_are_classes_names_or_absent():
    method = Method("x/y", params=models.RequestParams, result="EmptyResult")
    assert (method.params_type, method.result_type) == (models.RequestParams, models.EmptyResult)
    assert Method("x/y").result_type is None


def test_a_span_includes_its_ends():
    assert [one for one in REVISIONS if one in Span(REVISIONS[1], REVISIONS[3])] == list(REVISIONS[1:4])
    assert all(one in Span() for one in REVISIONS)
