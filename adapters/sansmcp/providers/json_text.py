"""Models often write an object or a list as JSON text. Where the schema allows no string, that has one meaning."""

from typing import Any, TypeAlias

from sansmcp_core import follow_ref, read_exactly

from .schemas import Json, has_its_tags, is_of_type

# The way from the arguments to one value in them: each object or list on it, with the name or index taken there.
ValuePath: TypeAlias = tuple[tuple[Any, Any], ...]


def with_json_text_read(value: Any, document: Json, route: ValuePath = ()) -> Any:
    """`value`, with the object or list in place of each text that the normalized schema `document` has no room for."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")) and not _allows(document, route, value):
        try:
            read = read_exactly(value, unique_names=True)
        except ValueError:
            return value
        if _allows(document, route, read):
            value = read
    if isinstance(value, dict):
        return {name: with_json_text_read(each, document, (*route, (value, name))) for name, each in value.items()}
    if isinstance(value, list):
        return [with_json_text_read(each, document, (*route, (value, at))) for at, each in enumerate(value)]
    return value


def _allows(document: Json, route: ValuePath, value: Any) -> bool:
    """Whether a value of this type may stand at the end of `route`. In doubt, it may."""
    known: dict[tuple[int, int], bool] = {}  # references can lead to one part in very many ways

    def allows(part: Any, depth: int) -> bool:
        if isinstance(part, bool):
            return part
        if (key := (id(part), depth)) not in known:
            together = [*part.get("allOf", ()), follow_ref(document, part["$ref"]) if "$ref" in part else True]
            choices = [part[keyword] for keyword in ("anyOf", "oneOf") if keyword in part]
            known[key] = (
                by_itself(part, depth)
                and all(allows(each, depth) for each in together)
                and all(any(allows(each, depth) for each in choice) for choice in choices)
            )
        return known[key]

    def by_itself(part: Json, depth: int) -> bool:
        if depth == len(route):
            listed = [part["const"]] if "const" in part else part.get("enum", [value])
            return is_of_type(value, part) and type(value) in map(type, listed)
        holder, place = route[depth]
        if not is_of_type(holder, part):
            return False
        if isinstance(holder, list):
            first = part.get("prefixItems", ())
            return allows(first[place] if place < len(first) else part.get("items", True), depth + 1)
        named = part.get("properties", {})
        tags = {name: holder[name] for name in named if name != place and isinstance(holder.get(name), str)}
        if not has_its_tags({name: tag for name, tag in tags.items() if not tag.startswith(("{", "["))}, named):
            return False  # it describes another member of a union
        others = [part.get("additionalProperties", True), *part.get("patternProperties", {}).values()]
        return any(allows(each, depth + 1) for each in ([named[place]] if place in named else others))

    return allows(document, 0)
