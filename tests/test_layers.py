"""Who may import what. Every import counts: those for type checkers alone, and those inside functions."""

import ast
import subprocess
import sys
from collections import Counter
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]
# From the bottom up. A folder may import only itself and the rows above it; folders in one row are one layer.
LAYERS = {
    "sansmcp_core": [
        "version lazy",
        "protocol models jsonschema",
        "machine",
        "http",
        "bindings oauth",
        "client requests",
        "hosting inspection",
        "server",
        "bridge",
        "testing",
    ],
    "sansmcp": [
        "types websocket forms",
        "runtime",
        "links",
        "transports oauth server",
        "configs",
        "clients",
        "groups identities",
        "skills",
        "providers",
        "frameworks",
        "compat",
        "check testing",
        "serve",
        "cli __main__",
    ],
}
LARGEST_CIRCLE = 4
# All that the core may import from outside. None of it does I/O, tells the time or draws random numbers.
PURE = """
__future__ attrs base64 bisect cattrs collections contextlib copy email.utils enum errno fractions functools
gc.get_referents graphlib h11 hashlib heapq hmac http.HTTPStatus idna inspect ipaddress itertools json jsonschema_rs
math operator re signal.Signals types typing typing_extensions urllib.parse
"""
# module of the core: what it alone may import as well
ALSO_ALLOWED = {
    "sansmcp_core.lazy": "importlib.import_module",
    "sansmcp_core.models.codec.values": "dataclasses datetime decimal pathlib.PurePath uuid.UUID",
    "sansmcp_core.protocol.numbers": "decimal",
    "sansmcp_core.testing": "hypothesis hypothesis_jsonschema",
}
IMPURE_BUILTINS = ("open", "print", "input", "__import__", "breakpoint")
# package: where it may be imported when a module loads
CONFINED = {
    "h11": ("sansmcp_core.http", "sansmcp_core.testing"),
    "hypothesis": ("sansmcp_core.testing", "sansmcp.check", "sansmcp.testing"),
    "anyio": (
        "sansmcp.check",
        "sansmcp.compat",
        "sansmcp.frameworks",
        "sansmcp.links",
        "sansmcp.serve",
        "sansmcp.transports",
        "sansmcp.testing",
    ),
    "asyncio": ("sansmcp.runtime.loops", "sansmcp.cli.serve", "sansmcp.testing.virtual"),
    "trio": ("sansmcp.runtime.loops.on_trio",),
    "click": ("sansmcp.cli",),
    "rich": ("sansmcp.cli",),
    "uvicorn": (),
    "wsproto": ("sansmcp.websocket",),
    "yaml": (),
    "redis": ("sansmcp.oauth.redis",),
    "agents": ("sansmcp.frameworks.openai_agents", "sansmcp.frameworks.run_notes"),
    "langchain": ("sansmcp.frameworks.langchain",),
    "pydantic_ai": ("sansmcp.frameworks.pydantic_ai",),
    "mcp": (
        "sansmcp.links.sdk.direct",
        "sansmcp.compat",
        "sansmcp.frameworks.openai_agents",
    ),
    "fastmcp": (),
}
OURS = tuple(LAYERS)
# These could be other people's packages, so they show that the public names are enough. Built-in transports and
# stores are part of the runtime, and may use the core's internals. So may a package's table of lazy exports.
OPTIONAL = [f"sansmcp.{name}" for name in ("skills", "providers", "frameworks", "compat")]
PART_OF_THE_RUNTIME = ("sansmcp.compat.transports",)


class Import(NamedTuple):
    importer: str
    name: str  # in full, down to the class or function
    on_load: bool  # it runs when its module loads


def within(module, *prefixes):
    return any(f"{module}.".startswith(f"{prefix}.") for prefix in prefixes)


def statements(node, on_load=True):
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node, on_load
    for_typing = node.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" else ()
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    for child in ast.iter_child_nodes(node):
        yield from statements(child, on_load and not is_function and child not in for_typing)


def imports_of(module, package, tree):
    for node, on_load in statements(tree):
        is_from = isinstance(node, ast.ImportFrom)
        start = resolve_name("." * node.level + (node.module or ""), package) + "." if is_from else ""
        yield from (Import(module, start + alias.name, on_load) for alias in node.names)
    for node in ast.walk(tree):  # `export_lazily` imports the keys of its table
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "export_lazily":
            for home, names in ast.literal_eval(node.args[1]).items():
                start = resolve_name(home, package)
                for name in names.split():
                    yield Import(module, start if start.endswith(f".{name}") else f"{start}.{name}", False)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "LazyModule":
            yield Import(module, ast.literal_eval(node.args[0]), False)


def read_sources():
    for folder in ("core", "adapters"):
        for path in sorted((ROOT / folder).rglob("*.py")):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__"), (".".join(parts[:-1]), ast.parse(path.read_text("utf-8")))


SOURCES = dict(read_sources())
IMPORTS = [each for module, source in SOURCES.items() for each in imports_of(module, *source)]
# What a package's `__init__` exports, and where each is defined.
EXPORTS = {f"{each.importer}.{each.name.rpartition('.')[2]}": each.name for each in IMPORTS if each.importer in OURS}


def module_of(name):
    """The file of ours that an imported name comes from. A top package only passes names on."""
    while name not in SOURCES:
        name = EXPORTS[name] if EXPORTS.get(name, name) != name else name.rpartition(".")[0]
    return name


EDGES = {(each.importer, module_of(each.name)) for each in IMPORTS if within(each.name, *OURS)}


def layer(module):
    package, _, rest = module.partition(".")
    rows = [row.split() for row in LAYERS[package]]
    found = [number for number, row in enumerate(rows) if rest.partition(".")[0] in row] if rest else [len(rows)]
    assert found, f"{module} is in no layer"
    return OURS.index(package), found[0]


def impurities(module, tree):
    allowed = [*PURE.split(), "sansmcp_core"]
    allowed += [name for owner, names in ALSO_ALLOWED.items() if within(module, owner) for name in names.split()]
    package = SOURCES[module][0] if module in SOURCES else module.rpartition(".")[0]
    yield from (each.name for each in imports_of(module, package, tree) if not within(each.name, *allowed))
    for node in ast.walk(tree):
        if isinstance(node, ast.AsyncFunctionDef | ast.Await):
            yield "async"
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in IMPURE_BUILTINS:
            yield ast.unparse(node.func)


def test_no_folder_imports_a_later_one():
    assert sorted((importer, module) for importer, module in EDGES if layer(module) > layer(importer)) == []


def test_no_import_circle_is_large():
    reaches = {module: {to for importer, to in EDGES if importer == module} for module in SOURCES}
    for middle in SOURCES:
        for reached in reaches.values():
            if middle in reached:
                reached |= reaches[middle]
    circles = {tuple(sorted(other for other in reaches[module] if module in reaches[other])) for module in SOURCES}
    assert [circle for circle in circles if len(circle) > LARGEST_CIRCLE] == []


def test_the_core_is_pure():
    core = [(module, tree) for module, (_, tree) in SOURCES.items() if within(module, "sansmcp_core")]
    assert [(module, found) for module, tree in core for found in impurities(module, tree)] == []


@pytest.mark.parametrize(
    "planted",
    [
        "import http.client",
        "from http import client",
        "import http",
        "def now():\n    import time",
        "from importlib import import_module\nimport_module('time')",
        "import importlib",
        "__import__('time')",
        "import sys\nsys.modules['time']",
        "from sansmcp_core.lazy import export_lazily\nexport_lazily(globals(), {'time': 'monotonic'})",
        "if TYPE_CHECKING:\n    import socket",
        "from signal import alarm",
        "open('file')",
        "async def wait(): pass",
    ],
)
def test_an_impurity_would_be_noticed(planted):
    assert list(impurities("sansmcp_core.client.planted", ast.parse(planted)))


def test_bindings_never_see_models():
    carriers = ("sansmcp_core.bindings", "sansmcp_core.http", "sansmcp_core.oauth")
    assert [edge for edge in EDGES if within(edge[0], *carriers) and within(edge[1], "sansmcp_core.models")] == []


def test_optional_modules_use_only_the_cores_public_names():
    lines = (ROOT / "tests/public_api.txt").read_text("utf-8").splitlines()
    public = {line.split("(")[0].split(":")[0].split()[0] for line in lines}
    public |= {name.rpartition(".")[0] for name in public}  # the modules that hold them
    public |= {name.replace("sansmcp.types.", "sansmcp_core.models.") for name in public} | {"sansmcp_core.models.*"}
    public.add("sansmcp_core.lazy.export_lazily")
    held = [each for each in IMPORTS if within(each.importer, *OPTIONAL) and each.importer not in PART_OF_THE_RUNTIME]
    assert [
        (each.importer, each.name) for each in held if within(each.name, "sansmcp_core") and each.name not in public
    ] == []


def test_lazy_exports_are_those_that_type_checkers_see():
    for module, (package, tree) in SOURCES.items():
        for node in tree.body:
            if isinstance(node, ast.If) and "export_lazily(" in ast.unparse(node):
                typed, lazy = (imports_of(module, package, ast.Module(part, [])) for part in (node.body, node.orelse))
                assert {each.name for each in typed} == {each.name for each in lazy}, module


def test_no_class_name_is_defined_twice():
    """Except where users import both: `compat.Client`, `types.Request`, `steps.Task`, and the testing kit's two."""
    names = Counter(node.name for _, tree in SOURCES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    twice = {name: count for name, count in names.items() if count > 1}
    assert twice == dict.fromkeys(["Client", "Request", "Task", "ScriptedServer", "World"], 2)


@pytest.mark.parametrize("package", CONFINED)
def test_a_library_stays_in_its_place(package):
    assert [
        each.importer
        for each in IMPORTS
        if each.on_load and within(each.name, package) and not within(each.importer, *CONFINED[package])
    ] == []


def test_a_session_loads_no_module_for_io():
    script = """
import sys
from sansmcp_core import Session, Streamable, requests
Session(Streamable("http://localhost/mcp")).submit(requests.list_tools(), 0)
print({"anyio", "asyncio", "selectors", "socket", "ssl", "subprocess", "sansmcp"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
