"""Which names are public, and where each is defined. Griffe reads the source as a type checker does."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[3]

_loader = griffe.GriffeLoader(search_paths=[ROOT / "core", ROOT / "adapters"], allow_inspection=False)
for _package in "sansmcp_core", "sansmcp":
    _loader.load(_package)


@cache
def definition(path: str) -> griffe.Object:
    """What a dotted path leads to, through any imports. Raises `KeyError` for what is not ours."""
    try:
        found = _loader.modules_collection[re.sub(r"^sansmcp\.types\b", "sansmcp_core.models", path)]
        return found.final_target if found.is_alias else found
    except griffe.AliasResolutionError:
        raise KeyError(path) from None


_pinned = re.findall(r"^[\w.]+", (ROOT / "tests" / "public_api.txt").read_text(encoding="utf-8"), re.MULTILINE)
# These are not pinned, since importing one takes its framework.
_frameworks = definition("sansmcp.frameworks").modules.values()
_unpinned = [f"{module.path}.{name}" for module in _frameworks for name in module.exports or ()]

EXPORTS: list[str] = []  # such as sansmcp.Client
MEMBERS: dict[str, set[str]] = defaultdict(set)  # the public members of each class, by the path of its definition
for _path in _pinned + _unpinned:
    _owner, _, _name = _path.rpartition(".")
    if definition(_owner).is_module:
        EXPORTS.append(_path)
    else:
        MEMBERS[definition(_owner).path].add(_name)

_exports: dict[str, list[str]] = defaultdict(list)
for _path in sorted(EXPORTS, key=lambda path: not path.endswith(f".{definition(path).name}")):  # its own name first
    _exports[definition(_path).path].append(_path)


def exports_of(path: str) -> list[str]:
    """Each public path to the same thing. The first is its home, under which the reference shows it."""
    return _exports.get(definition(path).path, [])


def names_in(module: str) -> list[str]:
    """The classes, functions and values whose home it is."""
    homes = [path for path in EXPORTS if path.rpartition(".")[0] == module and exports_of(path)[0] == path]
    return [path for path in homes if not definition(path).is_module]


def is_pinned(path: str) -> bool:
    return bool(exports_of(path)) and path not in _unpinned


def lineage(cls: griffe.Class) -> list[griffe.Class]:
    """A class and those of its bases that are ours, nearest first."""
    found = [cls]
    for base in cls.bases:
        try:
            found += lineage(definition(base.canonical_path))
        except KeyError:
            continue
    return list(reversed({each.path: each for each in reversed(found)}.values()))


def members_of(cls: griffe.Class) -> dict[str, griffe.Object]:
    return {name: each for base in reversed(lineage(cls)) for name, each in base.members.items() if not each.is_alias}
