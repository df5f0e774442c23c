"""Arguments that fit a tool's input schema."""

from collections.abc import Mapping
from functools import partial
from math import inf
from typing import Any

from hypothesis.strategies import SearchStrategy
from hypothesis_jsonschema import from_schema

from sansmcp_core.jsonschema.keywords import follow_ref, map_subschemas
from sansmcp_core.jsonschema.schema import Schema
from sansmcp_core.models import Tool
from sansmcp_core.protocol.errors import MCPError, UsageError

from .texts import FORMATS, address_format, harmless_text, is_harmless, python_pattern, texts_in

UNROLLED = 2  # times that a schema may contain itself
MAX_REFERENCES = 10_000  # written out
# A harmless number is small, since it may be a count of things to make. A bound that the author chose is reached, but
# one past LARGEST_CHOSEN is only the range of a type.
LARGEST_HARMLESS, LARGEST_CHOSEN = 1000, 1_000_000
SCALARS = ["null", "boolean", "number", "string"]
COMBINING = {"$ref", "allOf", "anyOf", "oneOf", "if"}
APPLY_IN_PLACE = {"allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas"}


def arguments(tool: Tool | Mapping[str, Any], *, harmless: bool = False) -> SearchStrategy[dict[str, Any]]:
    """Arguments that fit a tool's input schema.

    `tool` is a listed tool, its wire dict, or an input schema. A `$ref` may point only into that schema.

    `harmless` is for a real server: addresses lead nowhere, other text is no path or command, and numbers are small.
    """
    schema = {"type": "object", **(tool.input_schema if isinstance(tool, Tool) else tool.get("inputSchema", tool))}
    try:
        checker = Schema(schema, what="The input schema")
    except MCPError as error:
        raise UsageError(error.message) from None
    # The library knows draft 7, so a validator of the schema's own dialect has the last word.
    root = checker.normalized()
    draft7 = _Draft7(root, harmless)
    drawn: SearchStrategy[Any] = from_schema(draft7.convert(root, ()), custom_formats=draft7.formats)
    if harmless:  # where schemas combine, the library may still draw text of its own
        own = set(texts_in(root))
        drawn = drawn.filter(lambda value: all(text in own or is_harmless(text) for text in texts_in(value)))
    return drawn.filter(lambda value: checker.flaw(value) is None)


class _Draft7:
    """Rewrites a normalized schema with its references written out, so that the library has none to follow."""

    def __init__(self, root: dict[str, Any], harmless: bool) -> None:
        self._root = root
        self._harmless = harmless
        self._references = 0
        self.formats: dict[str, SearchStrategy[str]] = {}  # under names of our own, which the library does not check

    def convert(self, node: Any, within: tuple[str, ...], name: str = "", is_part: bool = False) -> Any:
        """`name` is that of the nearest property. `is_part` says that other schemas apply to the same value."""
        if not isinstance(node, dict):
            return self.convert({}, within, name, is_part) if node and self._harmless else node
        own = {keyword: value for keyword, value in node.items() if keyword not in ("$ref", "$defs")}
        if self._harmless and own.get("type") != "string" and "description" in own:
            name = address_format({"description": own["description"]}, name) or name  # for its items or its choices
        schema: dict[str, Any] = {}
        for keyword, value in own.items():
            if keyword == "properties":
                schema[keyword] = {key: self.convert(inner, within, key) for key, inner in value.items()}
            elif keyword in ("not", "if") and self._harmless:
                continue  # narrowing these would widen the whole, so they are left to the validator
            else:
                is_choice = keyword in ("anyOf", "oneOf") and not (is_part or own.keys() & {"type", "properties"})
                shares = keyword in APPLY_IN_PLACE and not is_choice
                schema |= map_subschemas(
                    {keyword: value}, partial(self.convert, within=within, name=name, is_part=shares)
                )
        if isinstance(schema.get("pattern"), str):
            schema["pattern"] = python_pattern(schema["pattern"])
        if self._harmless:
            self._make_harmless(schema, name, is_whole=not (is_part or node.keys() & COMBINING))
        elif schema.get("format") in FORMATS:
            self._draw_text(schema, FORMATS[schema["format"]])
        if "prefixItems" in schema:
            schema["additionalItems"], schema["items"] = schema.get("items", True), schema.pop("prefixItems")
        if needs := schema.pop("dependentSchemas", {}) | schema.pop("dependentRequired", {}):
            schema["dependencies"] = needs
        if schema.get("unevaluatedProperties") is False and not node.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
            schema.setdefault("additionalProperties", False)
        if (reference := node.get("$ref")) is None:
            return schema
        if within.count(reference) >= UNROLLED:
            return False
        target = self.convert(self._follow(reference), (*within, reference), name, is_part or "properties" in own)
        return {"allOf": [schema, target]} if schema else target

    def _draw_text(self, schema: dict[str, Any], strategy: SearchStrategy[str] | None) -> None:
        if strategy is not None:
            schema["format"] = f"drawn-{len(self.formats)}"
            self.formats[schema["format"]] = strategy

    def _make_harmless(self, schema: dict[str, Any], name: str, is_whole: bool) -> None:
        """Narrow it, so that nothing is left to the library's own text and numbers."""
        if schema.keys() & {"enum", "const"}:
            return
        if is_whole:
            scalars = "string" if address_format(schema, name) else SCALARS  # a number may be taken for a host
            schema.setdefault("type", "object" if "properties" in schema else "array" if "items" in schema else scalars)
        kinds = {given} if isinstance(given := schema.get("type", ()), str) else set(given)
        if "string" in kinds:
            self._draw_text(schema, harmless_text(schema, name))
        if kinds & {"number", "integer"}:
            low = schema.get("minimum", schema.get("exclusiveMinimum", -inf))
            high = schema.get("maximum", schema.get("exclusiveMaximum", inf))
            if high > LARGEST_CHOSEN:
                schema["maximum"] = min(high, max(low, 0) + LARGEST_HARMLESS)
            if low < -LARGEST_CHOSEN:
                schema["minimum"] = max(low, min(high, 0) - LARGEST_HARMLESS)
        if "array" in kinds and is_whole:
            schema.setdefault("items", self.convert({}, (), name))
        if "object" in kinds and is_whole:
            known = schema.setdefault("properties", {})
            others = schema.setdefault("additionalProperties", False if known else self.convert({}, (), name))
            known |= {
                key: others or self.convert({}, (), key) for key in schema.get("required", ()) if key not in known
            }
            if others and "propertyNames" not in schema:
                schema["propertyNames"] = self.convert({"type": "string"}, ())

    def _follow(self, reference: str) -> Any:
        self._references += 1
        if self._references > MAX_REFERENCES:
            raise UsageError(f"The input schema has over {MAX_REFERENCES:,} references once they are written out")
        return follow_ref(self._root, reference)
