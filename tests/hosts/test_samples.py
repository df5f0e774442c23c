"""A file of each dialect, as written and as Windows editors save it. No entry here may be started.

There are two sets: those in samples/, and the reference files in configs/ beside the specification's data.
"""

import os
from pathlib import Path
from typing import NamedTuple

import attrs
import pytest

from sansmcp import load_config
from tests import spec_data

SAMPLES = Path(__file__).parent / "samples"
WS, HOME = Path("/projects/app").absolute(), Path("/people/ada").absolute()

# file: its dialect, and where the host keeps it
KEPT = {
    "claude-desktop.json": ("claude-desktop", "Claude/claude_desktop_config.json"),
    "claude-code.mcp.json": ("claude-code", ".mcp.json"),
    "vscode.mcp.jsonc": ("vscode", ".vscode/mcp.json"),
    "cursor.mcp.json": ("cursor", ".cursor/mcp.json"),
    "windsurf.mcp_config.json": ("windsurf", "windsurf/mcp_config.json"),
    "gemini.settings.json": ("gemini", ".gemini/settings.json"),
    "cline_mcp_settings.json": ("cline", "settings/cline_mcp_settings.json"),
    "codex.config.toml": ("codex", ".codex/config.toml"),
    "copilot.mcp-config.json": ("copilot", ".copilot/mcp-config.json"),
    "roo.mcp.json": ("roo", ".roo/mcp.json"),
    "kiro.mcp.json": ("kiro", ".kiro/settings/mcp.json"),
    "opencode.jsonc": ("opencode", "opencode.json"),
    "zed.settings.json": ("zed", ".config/zed/settings.json"),
}


def stdio(command, *args, **rest):
    return {"transport": "stdio", "command": command, **({"args": args} if args else {}), "cwd": str(WS), **rest}


def remote(transport, url, **rest):
    return {"transport": transport, "url": url, **rest}


CLAUDE = {"CLAUDE_PROJECT_DIR": str(WS)}
PASS = {"X-Pass": "sw0rdfish"}
LOGBOOK = {"include_tools": ("erase", "append"), "exclude_tools": ("erase",)}
OWN = {
    "claude-desktop.json": {
        "recipes": stdio(r"D:\Program Files\Kitchen\recipes.exe", "--shelf", r"\\nas\Crème brûlée", "--unit=${UNIT}",
                         env={"UNIT": "grams", "SERVINGS": "4", "PANTRY_KEY": "typed-in-the-file"}),
        "Kitchen Timer": stdio("egg-timer"),
    },
    "claude-code.mcp.json": {
        "tides": stdio("/opt/tides/serve", "--port=oban", "$HARBOUR", env=CLAUDE | {"TIDES_KEY": "sw0rdfish"},
                       timeout=90),
        "radar": {"error": "the server 'radar' cannot be used: "
                           "url needs the environment variable RADAR_ID, which is not set"},
        "charts": remote("http", "https://oban.charts.test/v2", headers=PASS),
    },
    "vscode.mcp.jsonc": {
        "spelling": stdio("speller", "app", "/* kept */", "// kept too,}", env={"PLACE": "oban", "WIDTH": "100"}),
        "builds": stdio("builder", cwd=str(WS / "out")),
        "vault": remote("auto", "https://vault.test/rpc", headers={"X-Pin": "8642"}),
        "pager": remote("sse", "https://pager.test/day"),
    },
    "cursor.mcp.json": {
        "atlas": remote("auto", "https://atlas.test/at/oban", headers=PASS),
        "journal": stdio(str(HOME / "journal"), str(WS / "days"), "${HARBOUR}"),
    },
    "windsurf.mcp_config.json": {
        "ferries": remote("auto", "https://ferries.test/?from=oban", exclude_tools=("book",)),
        "buoys": stdio("buoys", env={"BUOYS_KEY": "sw0rdfish"}),
        "lighthouse": {"disabled": True},
    },
    "gemini.settings.json": {
        "weather": remote("http", "https://weather.test/oban", timeout=0.75, extras={"trust": True}),
        "almanac": remote("auto", "https://almanac.test/moon", headers=PASS),
        "logbook": stdio("logbook", "--fee", "$2", cwd=str(WS / "ship/papers"), **LOGBOOK),
    },
    "cline_mcp_settings.json": {
        "gulls": remote("sse", "https://gulls.test/watch", timeout=750, extras={"autoApprove": ["count"]}),
        "seals": remote("http", "https://seals.test/", headers=PASS),
        "whales": {"disabled": True},
        "crabs": stdio("crabs"),
    },
    "codex.config.toml": {
        "port authority": remote("http", "https://authority.test/berths", startup_timeout=4.5,
                                 headers={"X-Harbour": "oban", "Authorization": "Bearer sw0rdfish"}),
        "logbook": stdio(r"C:\tools\logbook.exe", "$HARBOUR", env={"HARBOUR": "oban", "INK": "blue"}, timeout=0.25,
                         **LOGBOOK),
        "dredger": {"disabled": True},
    },
    "copilot.mcp-config.json": {
        "moorings": stdio("moorings", env={"AT": "oban"}),
        "customs": remote("http", "https://customs.test/oban", headers=PASS, timeout=2.5, include_tools=("declare",)),
    },
    "roo.mcp.json": {
        "nets": stdio("nets", str(WS), timeout=90, extras={"alwaysAllow": ["mend"]}),
        "pilots": remote("http", "https://pilots.test/oban", exclude_tools=("summon",)),
    },
    "kiro.mcp.json": {
        "cranes": stdio("cranes", env={"KEY": "sw0rdfish"}, timeout=30),
        "tugs": remote("auto", "https://tugs.test/", include_tools=(), exclude_tools=("*",)),
    },
    "opencode.jsonc": {
        "anchors": stdio("anchors", "--at", "${HARBOUR}", env={"AT": "oban"}),
        "sonar": remote("auto", "https://sonar.test/", headers=PASS, startup_timeout=8),
        "wreck": {"disabled": True},
    },
    "zed.settings.json": {
        "knots": stdio("knots", "$HARBOUR", timeout=45, extras={"source": "custom"}),
        "ropes": stdio("ropes", "--coil", env={"LENGTH": "9"}),
        "flags": remote("http", "https://flags.test/"),
        "sails": {"error": "the server 'sails' cannot be used: "
                           "it belongs to an extension, which only Zed can start: give it a command or a url"},
    },
}  # fmt: skip

TICKETS, EVENTS = "https://tickets.example.com/mcp", "https://events.example.com/stream"
BEARER = {"Authorization": "Bearer t0ken"}
MEMORY = ("npx", "-y", "@modelcontextprotocol/server-memory")
FILES = ("npx", "-y", "@modelcontextprotocol/server-filesystem")
FILTERS = {"include_tools": ("read_report", "delete_report"), "exclude_tools": ("delete_report",)}
REFERENCE = {
    "claude-desktop.json": {
        "files": stdio(*FILES, "C:\\Users\\demo\\My Notes"),
        "memory": stdio(*MEMORY, env={"MEMORY_FILE_PATH": "mémoire.jsonl"}),
        "bridge": stdio("example-bridge", TICKETS, "--header", "Authorization:${AUTH_HEADER}",
                        env={"AUTH_HEADER": "Bearer not-a-real-token"}),
    },
    "claude-code.mcp.json": {
        "db": stdio("python3", "-m", "example_db", "--region", "eu", "--price", "$5",
                    env=CLAUDE | {"DB_TOKEN": "t0ken", "RAW": "$API_TOKEN", "EXTRA": ""}),
        "tickets": remote("http", "https://tickets.example.com:8443/mcp", headers=BEARER),
        "events": remote("sse", EVENTS),
        "needs-secret": {"error": "the server 'needs-secret' cannot be used: "
                                  "headers.X-Api-Key needs the environment variable NOT_SET, which is not set"},
    },
    "vscode.mcp.jsonc": {
        "files": stdio(*FILES, f"{WS}/docs"),
        "lint": stdio("example-lint", "--glob", "src/**/*.py", "--keep", "a,]", env={"LINT_REGION": "eu"},
                      extras={"dev": {"watch": "src/**/*.py"}}),
        "wiki": remote("auto", "https://wiki.example.com/mcp", headers={"Authorization": "Bearer k3y"}),
    },
    "cursor.mcp.json": {
        "local": stdio("python", f"{WS}{os.sep}server.py", "--name", "app",
                       env={"CACHE": f"{HOME}{os.sep}.cache", "TOKEN": "t0ken"}),
        "search": remote("auto", "https://search.example.com/mcp?region=eu", headers=BEARER),
        "older": remote("auto", "https://older.example.com/sse"),
    },
    "windsurf.mcp_config.json": {
        "design": remote("auto", "https://design.example.com/mcp", headers={"X-Api-Key": "t0ken"}),
        "docs": remote("auto", "https://eu.docs.example.com/mcp"),
        "memory": stdio(*MEMORY),
    },
    "gemini.settings.json": {
        "reports": stdio("python", "-m", "example_reports", env={"TOKEN": "t0ken", "AREA": "eu"},
                         cwd=str(WS / "servers"), timeout=15, extras={"trust": False}, **FILTERS),
        "tickets": remote("http", TICKETS, headers={"X-Team": "core"}, timeout=0.5),
        "events": remote("auto", EVENTS),
    },
    "cline_mcp_settings.json": {
        "memory": stdio(*MEMORY, timeout=60, extras={"autoApprove": ["read_graph"]}),
        "shell": {"disabled": True},
        "tickets": remote("http", TICKETS, headers={"X-Team": "core"}, timeout=1800),
        "events": remote("sse", EVENTS),
    },
    "codex.config.toml": {
        "reports": stdio("python", "-m", "example_reports", "--template", "${REGION}", cwd=str(WS / "servers"),
                         env={"LOG_LEVEL": "warn", "REGION": "eu"}, startup_timeout=20, timeout=2.5, **FILTERS),
        "tickets": remote("http", TICKETS, headers={**BEARER, "X-Team": "core", "X-Region": "eu"}),
        "shell": {"disabled": True},
    },
}  # fmt: skip


class Set(NamedTuple):
    folder: Path
    expected: dict
    environ: dict
    inputs: dict

    def load(self, path, dialect=None):
        return load_config(path, dialect, environ=self.environ, inputs=self.inputs, workspace=WS, home=HOME)

    def check(self, sample, path, dialect=None):
        servers = self.load(path, dialect)
        assert [(name, settings(server)) for name, server in servers.items()] == list(self.expected[sample].items())
        assert {server.dialect for server in servers.values()} == {KEPT[sample][0]}


@pytest.fixture(params=["own", pytest.param("reference", marks=pytest.mark.outside("configs"))])
def files(request):
    if request.param == "own":
        return Set(SAMPLES, OWN, {"PASS": "sw0rdfish", "HARBOUR": "oban"}, {"pin": "8642"})
    return Set(spec_data.outside("configs"), REFERENCE, {"API_TOKEN": "t0ken", "REGION": "eu"}, {"wiki-key": "k3y"})


SAVED = {
    "as written": lambda text: text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "Notepad": lambda text: text.rstrip().replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


def settings(server):
    """All that differs from an empty entry."""
    empty = attrs.asdict(type(server)(name=server.name, dialect=server.dialect), recurse=False)
    found = {key: value for key, value in attrs.asdict(server, recurse=False).items() if value != empty[key]}
    assert found.pop("account", server.name) == server.name
    if server.error:
        found["error"] = str(server.error).partition(": ")[2]
    return {key: value for key, value in found.items() if not key.startswith("_")}


def test_every_file_is_covered(files):
    assert {path.name for path in files.folder.iterdir()} - {"README.md"} == set(files.expected)


each_sample = pytest.mark.parametrize(
    ("files", "sample"),
    [
        *(("own", sample) for sample in KEPT),
        *(pytest.param("reference", sample, marks=pytest.mark.outside("configs")) for sample in REFERENCE),
    ],
    indirect=["files"],
)


@each_sample
def test_it_resolves_however_it_was_saved(files, sample, tmp_path):
    for how, save in SAVED.items():
        (path := tmp_path / how / sample).parent.mkdir()
        path.write_bytes(save((files.folder / sample).read_text("utf-8")))
        files.check(sample, path)


@each_sample
def test_dialect_comes_from_the_usual_name_or_the_caller(files, sample, tmp_path):
    dialect, usual = KEPT[sample]
    for name, given in (usual, None), ("servers.txt", dialect):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((files.folder / sample).read_bytes())
        files.check(sample, path, given)


def test_a_missing_input_fails_its_own_server_alone(files):
    servers = files._replace(inputs={}).load(files.folder / "vscode.mcp.jsonc")
    [error] = [server.error for server in servers.values() if server.error]
    assert f"needs the input {next(iter(files.inputs))}," in str(error)


@pytest.mark.parametrize("sample", ["gemini.settings.json", "codex.config.toml"])
def test_exclusion_wins(files, sample):
    [server] = [server for server in files.load(files.folder / sample).values() if server.include_tools]
    allowed = [tool for tool in (*server.include_tools, "other") if server.allows(tool)]
    assert allowed in (["append"], ["read_report"])


def test_no_secret_is_shown(files):
    servers = [server for sample in files.expected for server in files.load(files.folder / sample).values()]
    shown = "".join(f"{server!r} {server} {server.error!r}" for server in servers)
    secrets = [*files.environ.values(), *files.inputs.values(), "typed-in-the-file", "not-a-real-token"]
    assert [secret for secret in secrets if secret in shown] == []
