"""Input schemas with all that some provider or framework trips on, and small values to try them with."""

from hypothesis import strategies as st

PLAIN_PATTERNS = ["^a", r"^[a-z0-9_.-]+$", r"^\d{1,3}(?:\.\d+)?$", r"\(\?=a", r"[(?=]", "a+?|b", r"\u00e9\/"]
ODD_PATTERNS = ["^(?!a)", "(?<=a)b", r"(a)\1", r"^\p{L}+$", "(?<n>a)", "[^]", r"\bb", "[[a]", r"\0", "a{1,5000}"]
ODD_PATTERNS += ["(?i)a", "a++", "(", "[b-a]", r"[\w-.]", "[a&&b]", r"\ud83d"]
KINDS = ["string", "integer", "number", "boolean", "null", "array", "object"]

names = st.sampled_from(["a", "b", "title", "$ref", 'q"'])
scalars = st.sampled_from([None, True, 0, 1, 1.5, 2**63, "", "a", "b", "\n", '"'])
values = st.recursive(scalars, lambda v: st.lists(v, max_size=2) | st.dictionaries(names, v, max_size=2), max_leaves=3)
numbers = st.sampled_from([0, 1, 2.5, 2**63 - 1, -(2**63), 1.7976931348623157e308, float("inf")])
patterns = st.sampled_from(["^a", "^(?!a)", "^(?!b)", r"(a)\1"])


def _one(**keywords):
    return st.one_of(each.map(lambda value, key=key: {key: value}) for key, each in keywords.items())


def _joined(*parts):
    return st.tuples(*parts).map(lambda all: {key: value for each in all for key, value in each.items()})


def _schemas(depth, refers):
    typed = st.just({}) | _one(type=st.sampled_from(KINDS) | st.lists(st.sampled_from(KINDS), min_size=1, unique=True))
    rules = st.just({}) | _one(
        enum=st.lists(scalars, max_size=3), const=values, default=values | numbers, maximum=numbers, pattern=patterns
    )
    if not depth:
        return _joined(typed, rules) | st.booleans() | st.just({"$ref": "#/$defs/D"} if refers else {})
    inner, inside = _schemas(depth - 1, refers), _schemas(depth - 1, True)
    several = st.lists(inner, min_size=1, max_size=2)
    shapes = st.one_of(
        _objects(inside),
        _joined(st.just({"type": "array"}), _one(items=inside, prefixItems=several, contains=inner)),
        _one(anyOf=several, oneOf=several, allOf=several, **{"not": inner}),
        st.fixed_dictionaries({"if": inner, "then": inner, "else": inner}),
    )
    return st.one_of(inner, shapes, _joined(shapes, shapes, typed, rules))


def _objects(inside):
    always = {"type": st.just("object"), "properties": st.dictionaries(names, inside, max_size=2)}
    sometimes = {
        "required": st.lists(names, max_size=1),
        "additionalProperties": st.booleans(),
        "patternProperties": st.dictionaries(patterns, st.just({"type": "string"}), max_size=1),
    }
    return st.fixed_dictionaries(always, optional=sometimes)


# A tool with the one argument `x`, and a definition that may refer to itself.
input_schemas = st.builds(
    lambda x, d: {"type": "object", "properties": {"x": x}, "required": ["x"], "$defs": {"D": d}},
    _schemas(2, True).filter(lambda x: x is not False),
    _schemas(1, False),
)
