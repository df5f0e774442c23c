"""What the providers say that they accept, written apart from the code that converts for them."""

import json
import re

STRICT = {
    None: "description title anyOf $ref $defs",
    "string": "pattern format",
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "array": "items minItems maxItems",
    "object": "properties required additionalProperties",
}
GEMINI = """$id $defs $ref $anchor type format title description enum items prefixItems minItems maxItems minimum
maximum anyOf oneOf properties additionalProperties required"""


def parts(schema):
    if isinstance(schema, dict):
        yield schema
        inner = [
            schema.get("items"),
            schema.get("additionalProperties"),
            *map(schema.get, ("not", "if", "then", "else")),
        ]
        inner += [each for key in ("anyOf", "any_of", "oneOf", "allOf", "prefixItems") for each in schema.get(key, ())]
        for each in (*inner, *schema.get("properties", {}).values(), *schema.get("$defs", {}).values()):
            yield from parts(each)


def check_any(name, schema):
    assert re.fullmatch("[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name)
    assert schema["type"] == "object"
    assert not schema.keys() & {"allOf", "anyOf", "oneOf", "enum", "const", "not", "$ref", "$schema"}
    assert all(re.fullmatch("[a-zA-Z0-9_.-]{1,64}", key) for key in schema["properties"])
    for part in parts(schema):
        assert "items" in part or "array" not in part.get("type", ())
        assert "$ref" not in part or part["$ref"].removeprefix("#/$defs/") in schema["$defs"]
        for pattern in part.get("pattern", ""), *part.get("patternProperties", ()):
            assert re.compile(pattern) and not re.search(r"(?<!\\)\(\?<?[=!]|\\[1-9]", pattern)
        for value in part.get("const"), *part.get("enum", ()):
            assert not (isinstance(value, str) and {'"', "\n"} & set(value))
    json.loads(json.dumps(schema, allow_nan=False), parse_int=check_number, parse_float=check_number)


def check_number(digits):
    assert abs(float(digits)) <= 2**53


def check_strict(schema):
    for part in parts(schema):
        assert part.keys() <= {"type", "enum", *" ".join(STRICT.values()).split()}
        assert len(part.keys() & {"type", "anyOf", "$ref"}) == 1
        assert "$ref" not in part or len(part) == 1
        assert part.get("format") != "uri"
        if "object" in part.get("type", ()):
            assert part["additionalProperties"] is False
            assert part["required"] == list(part["properties"])
            assert not any('"' in name for name in part["properties"])


def check_gemini(schema):
    for part in parts(schema):
        assert part.keys() <= set(GEMINI.split())
        assert "$ref" not in part or len(part) == 1
        assert all(type(value) in (str, int, float) and value != "" for value in part.get("enum", ()))
        assert set(part.get("required", ())) <= set(part.get("properties", ()))


def check_plain(schema):
    """As Gemini holds the older `parameters` to it."""
    assert '"$ref":' not in json.dumps(schema)
    for part in parts(schema):
        assert not part.keys() & {"allOf", "oneOf", "const", "prefixItems"}
        assert isinstance(kind := part.get("type", ""), str)
        assert kind.lower() != "array" or "items" in part
        if "enum" in part:
            assert kind.lower() == "string" and all(value and type(value) is str for value in part["enum"])
        assert set(part.get("required", ())) <= set(part.get("properties", ()))
