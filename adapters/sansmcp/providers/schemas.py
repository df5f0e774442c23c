"""An input schema in the form that every provider accepts, what narrower dialects share, and undoing their nulls.

A provider refuses a whole request for one schema that it dislikes. So what it would refuse is told to the model in
words instead, and `Toolbox.call` checks the arguments against the schema that the server gave.
"""

import json
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeAlias

from sansmcp_core import LimitError, ProtocolError, Schema, follow_ref, map_subschemas

from .refusals import refused_keywords

Json: TypeAlias = dict[str, Any]
COMBINATORS = ("allOf", "anyOf", "oneOf")
# Anthropic refuses the combinators at the top of a schema, and OpenAI all of these.
NOT_AT_THE_TOP = (*COMBINATORS, "enum", "const", "not")
PLAIN_TYPES = ("string", "number", "integer", "boolean", "array", "object")
TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
NOWHERE = "#/$defs/no such definition"
# When a schema under or beside one of these allows more, the whole may allow less.
REVERSING = ("not", "if", "then", "else", "maxContains", "unevaluatedItems", "unevaluatedProperties")
ROOT = "root"  # under `$defs`, where every name that `Schema.normalized` gives ends in a number


def usable(source: Json) -> Json:
    """The schema normalized, less any keyword that has no meaning. Past the limits, an outline of its arguments."""
    for attempt in _attempts(source):
        try:
            schema = Schema(attempt, skip_unusable=True)
        except ProtocolError:
            continue
        except LimitError:
            break
        normalized = schema.normalized()
        if schema.skipped and not (normalized.get("properties") and source.keys().isdisjoint((*COMBINATORS, "$ref"))):
            normalized.setdefault("additionalProperties", True)  # what was skipped may have named more arguments
        return normalized
    properties = source.get("properties")
    named = properties.items() if isinstance(properties, dict) else ()
    outlines = {name: _outline(each) for name, each in named}
    required = source["required"] if isinstance(source.get("required"), list) else ()
    return {
        "type": "object",
        "properties": outlines,
        "required": [name for name in outlines if name in required],
        "additionalProperties": True,  # the tool may take more than this, which strict mode would forbid
    }


def _attempts(source: Json) -> Iterator[Json]:
    """`Schema` skips neither a reference to another document nor an unknown dialect, so they are taken away in turn."""
    yield source
    yield (local := _without_other_documents(source))
    yield {key: value for key, value in local.items() if key != "$schema"}


def _without_other_documents(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    outward = [key for key in REFERENCES if isinstance(part.get(key), str) and not part[key].startswith("#")]
    return map_subschemas(part, _without_other_documents) | dict.fromkeys(outward, NOWHERE)


def _outline(part: Any) -> Json:
    given = part if isinstance(part, dict) else {}
    typed = {"type": given["type"]} if given.get("type") in PLAIN_TYPES else {}
    return typed | ({"description": given["description"]} if isinstance(given.get("description"), str) else {})


def portable(normalized: Json) -> Json:
    """A schema whose top is a plain object with `properties`. It allows all that `normalized` does."""
    root = _tidied(normalized, any(map(_loses_a_rule, _parts(normalized))))
    definitions = root.pop("$defs", {})
    if "#" in references(normalized):  # the top is about to change, and what refers to it must not
        definitions[ROOT] = dict(root)
    return _flattened(root, {"$defs": definitions}) | ({"$defs": definitions} if definitions else {})


def _tidied(part: Any, loses_rules: bool) -> Any:
    if isinstance(part, bool):
        return part
    if loses_rules:
        part = _refused_in_words(part)
    part = map_subschemas(part, lambda each: _tidied(each, loses_rules))
    if part.get("$ref") == "#":
        part["$ref"] = f"#/$defs/{ROOT}"
    if "properties" in part:
        part["properties"] = {name: as_object(each) for name, each in part["properties"].items() if each is not False}
    if "array" in types_of(part) and part.get("items", True) is True:
        part["items"] = {}  # OpenAI wants `items` on every array, strict or not
    return part


def _loses_a_rule(part: Json) -> bool:
    return bool(refused_keywords(part)) or False in part.get("properties", {}).values()


def _refused_in_words(part: Json) -> Json:
    part, refused = dict(part), refused_keywords(part)
    if refused & {"enum", "const"}:
        part = _typed_by_values(part, [part["const"]] if "const" in part else part["enum"])
    if "patternProperties" in refused:
        refused.add("additionalProperties")  # on its own, it would forbid the names that the patterns allow
    if part.keys() & {*REVERSING, "oneOf"} and any("$ref" in each or _loses_a_rule(each) for each in _parts(part)):
        refused.update(REVERSING)
        if "oneOf" in part and "anyOf" not in part:
            part["anyOf"] = part.pop("oneOf")
        refused.add("oneOf")
    told = in_words(part, refused)
    if refused & part.keys() & {"patternProperties", "if"} and "properties" in part:
        told.setdefault("additionalProperties", True)  # or strict mode would forbid the names that are now in words
    return told


def _flattened(root: Json, document: Json) -> Json:
    """One object with the properties of all the schemas that `root` combines or refers to."""
    variants: dict[str, dict[str, Json]] = {}
    parts = list(in_place([root], document))
    for part in parts:
        for name, each in part.get("properties", {}).items():
            variants.setdefault(name, {})[json.dumps(each, sort_keys=True)] = each
    flat = in_words({key: value for key, value in root.items() if key != "$ref"}, NOT_AT_THE_TOP)
    flat["type"] = "object"
    flat["properties"] = {name: any_of(list(each.values())) for name, each in variants.items()}
    if required := [name for part in in_place([root], document, ["allOf"]) for name in part.get("required", ())]:
        flat["required"] = list(dict.fromkeys(required))
    if any(part.get("additionalProperties", False) is not False or "patternProperties" in part for part in parts[1:]):
        flat.setdefault("additionalProperties", True)
    return flat


def any_of(choices: list[Json]) -> Json:
    return choices[0] if len(choices) == 1 else {"anyOf": choices}


def in_place(
    parts: list[Any],
    document: Json,
    through: Collection[str] = COMBINATORS,
    only: Callable[[Json], bool] = lambda part: True,
) -> Iterator[Json]:
    """`parts` and the schemas that they refer to or combine, each once. The walk stops at one that fails `only`."""
    waiting, seen = list(parts), set()
    for part in waiting:
        if part is False or id(part) in seen:
            continue
        seen.add(id(part))
        if only(part := as_object(part)):
            yield part
            waiting += [inner for keyword in through for inner in part.get(keyword, ())]
            if "$ref" in part:
                waiting.append(follow_ref(document, part["$ref"]))


def allows_null(part: Any, document: Json) -> bool:
    """Whether null is among the values of a schema, going by its types and constants."""

    def admits(each: Json) -> bool:
        typed = "type" not in each or "null" in types_of(each)
        return typed and None in each.get("enum", [None]) and each.get("const") is None

    return any(each.keys().isdisjoint((*COMBINATORS, "$ref")) for each in in_place([part], document, only=admits))


def references(schema: Json) -> set[str]:
    """Every `$ref` in a schema."""
    return {part["$ref"] for part in _parts(schema) if "$ref" in part}


def _parts(schema: Json) -> list[Json]:
    """A schema and all that lie inside it, except for `true` and `false`."""
    found = [schema]
    for part in found:
        if isinstance(part, dict):
            map_subschemas(part, found.append)
    return [part for part in found if isinstance(part, dict)]


def in_words(part: Json, keywords: Collection[str]) -> Json:
    """A copy in which the description says what these keywords said."""
    kept = {key: value for key, value in part.items() if key not in keywords}
    if told := [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in part.items() if key in keywords]:
        kept["description"] = f"{part.get('description', '')} ({', '.join(told)})".lstrip()
    return kept


def simplified(part: Json) -> Json:
    """The schema as the narrower dialects spell it: `anyOf`, an `enum` with a type, and a `$ref` on its own."""
    part = dict(part)
    if len(part.get("allOf", ())) == 1 and part.keys().isdisjoint(only := as_object(part["allOf"][0])):
        del part["allOf"]
        return simplified(part | only)
    if "oneOf" in part and "anyOf" not in part:
        part["anyOf"] = part.pop("oneOf")
    if "const" in part:
        part["enum"] = [part.pop("const")]
    if "enum" in part:  # OpenAI refuses a value that the type rules out
        part["enum"] = [value for value in part["enum"] if is_of_type(value, part)]
        part = _typed_by_values(part, part["enum"])
    if "$ref" in part and len(part) > 1 and "anyOf" not in part:
        part["anyOf"] = [{"$ref": part.pop("$ref")}]
    return part


def _typed_by_values(part: Json, values: list[Any]) -> Json:
    kinds = dict.fromkeys(map(type, values))
    if "type" in part or not kinds or not kinds.keys() <= TYPE_NAMES.keys():
        return part
    names = [TYPE_NAMES[kind] for kind in kinds]
    return part | {"type": names[0] if len(names) == 1 else names}


def only_declared_required(part: Json) -> Json:
    """Gemini refuses a name in `required` that `properties` lacks."""
    declared = [name for name in part.get("required", ()) if name in part.get("properties", ())]
    if declared == part.get("required", []):
        return part
    return in_words(part, ["required"]) | ({"required": declared} if declared else {})


def is_of_type(value: Any, part: Json) -> bool:
    """Whether a schema's own `type`, if it has one, allows the value."""
    if type(value) in (int, float):
        names = ["number", "integer"] if value % 1 == 0 else ["number"]
    else:
        names = [TYPE_NAMES.get(type(value), "object" if isinstance(value, dict) else "array")]
    return "type" not in part or any(name in types_of(part) for name in names)


def types_of(part: Json) -> list[str]:
    given = part.get("type", [])
    return [given] if isinstance(given, str) else list(given)


def as_object(part: Json | bool) -> Json:
    return part if isinstance(part, dict) else {} if part else {"not": {}}


def without_added_nulls(value: Any, parts: list[Any], document: Json) -> Any:
    """`value` less each null that stands for a property left out: one whose schemas, among `parts`, allow no null."""
    if isinstance(value, list):
        items = [part["items"] for part in in_place(parts, document) if "items" in part]
        return [without_added_nulls(item, items, document) for item in value] if items else value
    if not isinstance(value, dict):
        return value
    shapes = [part["properties"] for part in in_place(parts, document) if "properties" in part]
    # Of the members of a union, only those that the value can belong to have a say.
    shapes = [shape for shape in shapes if has_its_tags(value, shape)] or shapes
    shapes = [shape for shape in shapes if shape.keys() == value.keys()] or shapes
    kept = {}
    for name, member in value.items():
        if not (schemas := [shape[name] for shape in shapes if name in shape]):
            kept[name] = member
        elif member is not None or any(allows_null(each, document) for each in schemas):
            kept[name] = without_added_nulls(member, schemas, document)
    return kept


def has_its_tags(value: Json, shape: Json) -> bool:
    """Whether an object has the constants that these `properties` ask for, as a member of a union does."""
    for name, member in value.items():
        if member is not None and isinstance(part := shape.get(name), dict):
            if member != part.get("const", member) or member not in part.get("enum", [member]):
                return False
    return True
