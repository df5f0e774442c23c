"""The models against the specification's published examples and schemas."""

from typing import Any

import pytest

from sansmcp_core import models
from sansmcp_core.models import codec
from sansmcp_core.models.codec import fields_of, shapes
from sansmcp_core.protocol import methods
from sansmcp_core.protocol.errors import UnsupportedError, UsageError
from sansmcp_core.protocol.revisions import LATEST, REVISIONS
from tests import spec_data

REQUESTS = methods.CLIENT_REQUESTS | methods.SERVER_REQUESTS
NOTIFICATIONS = methods.CLIENT_NOTIFICATIONS | methods.SERVER_NOTIFICATIONS


def typed(definition, instance):
    """The part of an example that has a model, and that model."""
    if definition in models.__all__:
        return instance, getattr(models, definition)
    if definition.endswith("Schema"):  # a form's fields stay plain JSON
        schema = {"type": "object", "properties": {"field": instance}}
        return {"message": "", "requestedSchema": schema}, models.ElicitRequestParams
    if definition.endswith("Error"):
        return instance.get("error", instance), models.ErrorData
    if definition.endswith("Response"):
        return instance["result"], getattr(models, definition.removesuffix("Response")) | models.InputRequiredResult
    return instance["params"], REQUESTS[instance["method"]].params_type


def unknown_keys(value):
    if isinstance(value, models.Model):
        return set(value.extra) | unknown_keys(
            [getattr(value, field.name) for field in fields_of(type(value)).values()]
        )
    if isinstance(value, dict):
        return unknown_keys(list(value.values()))
    return set().union(*map(unknown_keys, value)) if isinstance(value, list) else set()


@pytest.mark.outside("examples")
def test_every_example_converts_and_back_without_loss():
    examples = spec_data.examples()
    assert len(examples) == 129
    for definition, name, instance in examples:
        raw, shape = typed(definition, instance)
        value = codec.structure(raw, shape)
        assert unknown_keys(value) <= {"jsonrpc", "id"}, name
        assert codec.unstructure(value, as_type=shape) == raw, name
        # This one example lacks two fields that its schema requires.
        lacks = {"ttlMs": 0, "cacheScope": "private"} if name == "read-resource-result-response.json" else {}
        assert codec.unstructure(value, LATEST, as_type=shape) == raw | lacks, name
        assert len(codec.departures(raw, shape, LATEST)) == len(lacks), name


@pytest.mark.outside("examples")
@pytest.mark.parametrize("revision", REVISIONS)
def test_examples_sent_in_any_revision_fit_its_schema_or_are_refused(revision):
    sent = 0
    for definition, name, instance in spec_data.examples():
        if definition not in models.__all__ or definition not in spec_data.definitions(revision):
            continue
        shape = getattr(models, definition)
        try:
            raw = codec.unstructure(codec.structure(instance, shape), revision, as_type=shape)
        except UnsupportedError:
            continue
        except UsageError as error:
            assert "elicitationId" in str(error), name
            continue
        if revision == "2025-11-25" and "method" in raw:  # there the definitions include the envelope
            raw = {"jsonrpc": "2.0", "id": 1} | raw
        spec_data.validate(raw, definition, revision)
        assert codec.departures(raw, shape, revision) == [], name
        sent += 1
    assert sent > 40


class Comparison:
    """Walks a model and its schema side by side, and notes where they differ."""

    def __init__(self, revision):
        self.revision = revision
        self.definitions = spec_data.definitions(revision)
        self.differences = set()
        self.seen = set()

    def options(self, node):
        if "$ref" in node:
            return self.options(self.definitions[node["$ref"].rpartition("/")[2]])
        if "anyOf" in node:
            return [option for part in node["anyOf"] for option in self.options(part)]
        if "allOf" in node:
            parts = [self.options(part)[0] for part in node["allOf"]]
            properties = {key: value for part in parts for key, value in part["properties"].items()}
            required = [key for part in parts for key in part.get("required", [])]
            return [{"type": "object", "properties": properties, "required": required}]
        if isinstance(node.get("type"), list):
            return [{"type": kind} for kind in node["type"] if kind != "null"]
        return [node]

    def compare(self, shape, node, where):
        if shape is Any:
            return
        ours = [
            member
            for member, span in shapes.members(shape).items()
            if self.revision in span and self.revision in getattr(member, "_span", span)
        ]
        matched = set()
        for option in self.options(node):
            member = next((member for member in ours if self.matches(member, option, len(ours) == 1)), None)
            matched.add(member)
            if member is None:
                self.differences.add(f"{where}: nothing for {option}")
            elif shapes.is_model(member):
                self.compare_model(member, option)
            elif shapes.is_list(member):
                self.compare(shapes.item_of(member), option["items"], where)
            elif shapes.is_dict(member) and shapes.item_of(member) is not Any:
                self.compare(shapes.item_of(member), option["additionalProperties"], where)
        self.differences |= {f"{where}: {member} is not in the schema" for member in set(ours) - matched}

    def matches(self, member, option, alone):
        if shapes.is_literal(member):
            return set(member.__args__) == set(option.get("enum", [option.get("const")]))
        if not shapes.is_model(member):
            kinds = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
            return kinds[getattr(member, "__origin__", member)] == option.get("type", "object")
        properties = option.get("properties", {})
        if alone:
            return option.get("type", "object") == "object"
        if tag := shapes.tag_of(member):
            return properties.get(tag.key, {}).get("const") == tag.default
        demanded = {field.key for field in fields_of(member).values() if self.revision in field.required}
        return demanded == set(option["required"])

    def compare_model(self, cls, node):
        self.seen.add(cls)
        theirs = node.get("properties", {})
        ours = {field.key: field for field in fields_of(cls).values() if self.revision in field.rules.span}
        # The schemas do not always repeat these from their base types, and the session adds a request's `_meta`.
        is_params = issubclass(cls, models.RequestParams | models.NotificationParams)
        is_answer = cls in shapes.members(models.InputResponse)
        exempt = {"_meta"} if is_params else {"_meta", "resultType"} if is_answer else set()
        for key in (theirs.keys() | ours.keys()) - exempt:
            where = f"{cls.__name__}.{key}"
            if key not in ours or key not in theirs:
                self.differences.add(f"{where}: only in {'the model' if key in ours else 'the schema'}")
                continue
            if (self.revision in ours[key].required) != (key in node.get("required", [])):
                self.differences.add(f"{where}: required on one side only")
            if (cls, key) != (models.InputRequiredResult, "resultType"):  # a plain string in the schema
                self.compare(ours[key].type, theirs[key], where)


def compared(revision):
    comparison = Comparison(revision)
    found = comparison.definitions
    for row in spec_data.methods():
        if revision not in row["revisions"]:
            continue
        name = row["definition"]
        if row["kind"] == "notification":
            method = NOTIFICATIONS[row["method"]]
        else:
            method = REQUESTS[row["method"]]
            result = name.replace("Request", "Result")
            comparison.compare(method.result_type, found.get(result, found["EmptyResult"]), result)
        comparison.compare(method.params_type, found[name]["properties"]["params"], name)
    for name in found.keys() & {"ClientCapabilities", "InputRequiredResult", "CreateTaskResult"}:
        comparison.compare(getattr(models, name), found[name], name)
    return comparison


@pytest.mark.parametrize("revision", REVISIONS)
def test_fields_types_and_requiredness_agree_with_the_schema(revision):
    comparison = compared(revision)
    assert comparison.differences == set()
    assert {models.Tool, models.Annotations, models.SamplingMessage, models.RootsCapability} <= comparison.seen


def test_the_comparison_sees_a_wrong_span():
    comparison = Comparison("2025-06-18")
    comparison.compare(models.Implementation, spec_data.definitions("2025-03-26")["Implementation"], "Implementation")
    assert comparison.differences == {"Implementation.title: only in the model"}
