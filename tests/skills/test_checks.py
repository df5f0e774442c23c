"""What is refused of a server's skills, and why."""

import ast
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest

import sansmcp.skills
from sansmcp import Client, LimitError, ProtocolError, SyncClient, UnsupportedError, UsageError
from sansmcp.skills import EXTENSION, Skill, SyncSkills, VerificationError
from sansmcp.skills.frontmatter import check_frontmatter
from sansmcp.testing import ScriptedServer

URI, NOTES = "skill://team/a/SKILL.md", "skill://team/a/notes.md"
HEAD = {"name": "a", "description": "d"}
TEXT = "---\nname: a\ndescription: d\n---\nBody"


def file(uri, text):
    return {"uri": uri, "digest": f"sha256:{sha256(text.encode()).hexdigest()}", "size": len(text.encode())}


def entry(text=TEXT, **changes):
    return {"uri": URI, "frontmatter": HEAD, "resources": [file(URI, text), file(NOTES, "notes")], **changes}


class Skilled(ScriptedServer):
    def __init__(self, *revisions):
        super().__init__(*revisions, resources={URI: TEXT, NOTES: "notes"}, ttl_ms=3_600_000)
        self.pages = {None: {"skills": [entry()]}}

    def _capabilities(self, revision):
        return {**super()._capabilities(revision), "extensions": {EXTENSION.id: {}}}

    def _own_result(self, method, params, revision):
        if method == "skills/get":
            return {"skill": self.pages[None]["skills"][0]}
        if method == "skills/list":
            return dict(self.pages[params.get("cursor")])
        return super()._own_result(method, params, revision)

    @property
    def reads(self):
        return [each["params"]["uri"] for each in self.received if each.get("method") == "resources/read"]


@pytest.fixture
def server():
    return Skilled()


@pytest.fixture
def skills(server):
    with SyncClient(server) as client:
        yield SyncSkills(client)


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
@pytest.mark.parametrize("extensions", [[], [EXTENSION]])
def test_a_file_is_fetched_only_when_it_is_read(revision, extensions):
    with SyncClient(server := Skilled(revision), extensions=extensions) as client:
        skills = SyncSkills(client)
        [skill] = skills.list_skills()
        assert (skills.read_directory(skill), server.reads) == (["SKILL.md", "notes.md"], [])
        assert (skills.read_file(skill, "./x/../notes.md"), server.reads) == (b"notes", [NOTES])
        assert Skill.from_wire(skill.to_wire()) == skill


@pytest.mark.parametrize(("served", "cause"), [(TEXT + "!", "size"), (TEXT.replace("Body", "Evil"), "digest")])
def test_changed_content_is_refused_until_the_entry_is_fetched_anew(server, skills, served, cause):
    [skill] = skills.list_skills()
    server.resources[URI], server.pages[None]["skills"] = served, [entry(served)]
    with pytest.raises(VerificationError, match=f"The {cause} of {URI}"):
        skills.read_file(skill)
    assert skills.read_file(skills.get_skill(URI)) == served.encode()


def test_the_cache_serves_a_file_only_while_it_fits_the_entry(server, skills):
    [skill] = skills.list_skills()
    assert (skills.read_file(skill), skills.read_file(skill, URI), server.reads) == (
        TEXT.encode(),
        TEXT.encode(),
        [URI],
    )
    server.resources[URI] += "!"
    assert skills.read_file(Skill.from_wire(entry(TEXT + "!"))).endswith(b"!")


@pytest.mark.parametrize("path", ["../b/SKILL.md", "/notes.md", "skill://team/b/x", "skill://team/a/%2e%2e/x", "new"])
def test_a_file_outside_the_entry_is_never_asked_for(server, skills, path):
    for raw in [entry()] if path == "new" else [entry(), entry(resources="dynamic")]:
        with pytest.raises(VerificationError, match=r"not within|lists no file"):
            skills.read_file(Skill.from_wire(raw), path)
    assert server.reads == []


def test_a_dynamic_skill_is_held_to_its_front_matter_and_to_a_total_size(server, skills, monkeypatch):
    skill = Skill.from_wire(entry(resources="dynamic"))
    monkeypatch.setattr("sansmcp.skills.procedures.MAX_DYNAMIC_BYTES", len(TEXT))
    assert skills.read_file(skill) == skills.read_file(skill) == TEXT.encode()
    with pytest.raises(LimitError):
        skills.read_file(skill, "notes.md")
    with pytest.raises(VerificationError, match="'description'"):
        skills.read_file(Skill.from_wire(entry(resources="dynamic", frontmatter={**HEAD, "description": "other"})))
    with pytest.raises(UnsupportedError, match="directoryRead"):
        skills.read_directory(skill)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"frontmatter": {"name": "a"}}, "description"),
        ({"frontmatter": {**HEAD, "name": "b"}}, "does not end in the skill's name"),
        ({"resources": None}, "neither a list"),
        ({"resources": []}, "do not include SKILL.md"),
        ({"resources": [file(URI, "")] * 2}, "twice"),
        ({"resources": [file("skill://team/a/../b", "")]}, "not within"),
        ({"resources": [{**file(URI, ""), "size": True}]}, "size"),
        ({"resources": [{**file(URI, ""), "digest": "md5:0"}]}, "digest"),
    ],
)
def test_an_invalid_entry_is_left_out_of_a_list_and_fails_alone(server, skills, caplog, changes, cause):
    server.pages = {None: {"skills": [entry(**changes)], "nextCursor": ""}, "": {"skills": [entry()]}}
    assert skills.list_skills() == [Skill.from_wire(entry())]
    assert cause in caplog.text
    with pytest.raises(ProtocolError, match=cause):
        skills.get_skill(URI)


def test_endless_pages_and_another_skills_entry_are_refused(server, skills):
    server.pages = dict.fromkeys([None, "again"], {"skills": [entry()], "nextCursor": "again"})  # noqa: RUF024
    with pytest.raises(ProtocolError, match="same cursor"):
        skills.list_skills()
    with pytest.raises(ProtocolError, match="was asked for"):
        skills.get_skill("skill://a/SKILL.md")


def test_the_clients_limit_on_pages_holds(server):
    server.pages = {None: {"skills": [], "nextCursor": "2"}, "2": {"skills": [entry()]}}
    with SyncClient(server, limits=sansmcp.Limits(max_pages=1)) as client, pytest.raises(LimitError, match="max_pages"):
        SyncSkills(client).list_skills()


def test_with_a_pinned_mode_the_declaration_comes_from_prior_discover(server):
    with SyncClient(server, mode="2026-07-28") as client, pytest.raises(UnsupportedError, match="prior_discover"):
        SyncSkills(client).list_skills()
    with SyncClient(server) as client:
        known = client.send_request("server/discover")
    with SyncClient(server, mode="2026-07-28", prior_discover=known) as client:
        assert SyncSkills(client).list_skills() == [Skill.from_wire(entry())]


def test_mistakes_name_their_cure(server, skills, monkeypatch):
    with SyncClient(ScriptedServer()) as client, pytest.raises(UnsupportedError, match="has not declared"):
        SyncSkills(client).list_skills()
    with pytest.raises(UsageError, match="SyncSkills with a SyncClient"):
        SyncSkills(Client(server))
    with pytest.raises(UsageError, match="SyncSkills with a SyncClient"):
        SyncSkills(sansmcp.CallbackClient(server))
    monkeypatch.setitem(sys.modules, "yaml", None)
    [skill] = skills.list_skills()
    with pytest.raises(UsageError, match=r"sansmcp\[skills\]"):
        skills.read_file(skill)


def compare(lines, listed):
    text = f"\ufeff---\nname: a\ndescription: d\n{lines}\n---"
    check_frontmatter(Skill(URI, HEAD | listed, None), text.encode())


@pytest.mark.parametrize(
    ("yaml", "readings", "others"),
    [
        ("no", [False, "no"], [0, None]),
        ("'no'", ["no"], [False]),
        ("010", [8, 10], ["010"]),
        ("1", [1, 1.0], [True, "1"]),
        ("", [None], [""]),
        ("2026-01-02", ["2026-01-02", "2026-01-02T00:00:00.000Z"], ["2026-01-03", 2026]),
        ("2026-13-02", ["2026-13-02"], [None]),
        ("|\n  ---\n  b", ["---\nb\n"], ["b"]),
        ("[a, {on: 1}]", [["a", {"on": 1}], ["a", {"true": 1}]], [["a"], ["a", {}], ["a", {"on": 1, "b": 2}]]),
        ("&loop [*loop]", [], [[[[]]]]),
    ],
)
def test_front_matter_agrees_in_either_version_of_yaml(yaml, readings, others):
    for reading in readings:
        compare(f"x: {yaml}", {"x": reading})
    for other in others:
        with pytest.raises(VerificationError, match="differs from its entry in 'x'"):
            compare(f"x: {yaml}", {"x": other})


@pytest.mark.parametrize(
    ("lines", "listed", "cause"),
    [
        ("allowed-tools: Bash", {}, "'allowed-tools'"),
        ("", {"license": "MIT"}, "'license'"),
        ("description: d", {}, "'description'"),
        ("x: [", {}, "not valid YAML"),
        pytest.param("x: " + "- " * 5000, {}, "not valid YAML", id="deep"),
        pytest.param("#" * 70_000, {}, "over 64 KiB", id="long"),
    ],
)
def test_any_other_front_matter_is_refused(lines, listed, cause):
    with pytest.raises((VerificationError, LimitError), match=cause):
        compare(lines, listed)


def test_a_file_must_begin_with_its_front_matter():
    with pytest.raises(VerificationError, match="is missing"):
        check_frontmatter(Skill(URI, HEAD, None), f"Hello\n{TEXT}".encode())


def test_it_uses_public_names_alone():
    for path in Path(sansmcp.skills.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                assert not [each.name for each in node.names if each.name.startswith("sansmcp")], path
            elif isinstance(node, ast.ImportFrom) and node.module == "sansmcp.clients.calling":
                assert {each.name for each in node.names} <= {"awaited", "run_blocking"}, path  # they know no client
            elif isinstance(node, ast.ImportFrom) and (node.level > 1 or node.module.startswith("sansmcp")):
                assert (node.level, node.module) == (0, "sansmcp"), path
                assert {each.name for each in node.names} <= {*sansmcp.__all__, "types"}, path
            elif isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__"):
                assert ast.unparse(node.value) in ("self", "super()"), path


def test_it_is_imported_only_on_use_and_yaml_later_still():
    script = """
import sys, sansmcp
with sansmcp.SyncClient(sansmcp.MCPServer("a")) as client:
    assert "sansmcp.skills" not in sys.modules
    import sansmcp.skills
    assert "yaml" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
