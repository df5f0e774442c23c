"""How each host's settings hide tools, or have the user asked first.

A reader takes the files, with the server file last, and a server's name.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sansmcp_core.protocol.tool_rules import VERDICTS, Verdict

from .server import ToolRules
from .syntax import Settings

# What Gemini's versions put in place of the middle of a name that is over 63 characters.
GEMINI_SHORTENED = re.compile(r"(?<=^.{30})\.\.\.(?=.{30}$)|(?<=^.{28})___(?=.{32}$)")
# What makes a rule in one of Gemini's policies depend on the call.
GEMINI_CONDITIONS = ("argsPattern", "toolAnnotations", "subagent", "interactive")
GEMINI_DECISIONS: dict[str, Verdict] = {"allow": "allow", "ask_user": "ask", "deny": "deny"}
# Codex's "writes" asks unless the server calls the tool read-only. A rule knows only a tool's name, so it always asks.
CODEX_ASKS = ("prompt", "writes")


def _each(names: Iterable[str], verdict: Verdict) -> list[tuple[str, Verdict]]:
    return [(name, verdict) for name in names]


def _switched(is_on: object) -> Verdict:
    return "allow" if is_on else "deny"


def _claude_code(files: list[Settings], server: str) -> Iterator[ToolRules]:
    """In any file, `deny` outranks `ask`, and that outranks `allow`."""
    for verdict in VERDICTS[1:]:
        rules = [rule for each in files for rule in each.names("permissions", verdict)]
        yield ToolRules.of(f"mcp__{server}", "__", _each(rules, verdict))


def _codex(files: list[Settings], server: str) -> Iterator[ToolRules]:
    entry, settings = ("mcp_servers", server), files[-1]
    modes = [("*", settings.find(*entry, "default_tools_approval_mode"))]
    if isinstance(tools := settings.find(*entry, "tools"), dict):
        modes += [(name, each.get("approval_mode")) for name, each in tools.items() if isinstance(each, dict)]
    yield ToolRules.of("", "", [(name, "ask" if mode in CODEX_ASKS else "allow") for name, mode in modes if mode])


def _cursor(files: list[Settings], server: str) -> Iterator[ToolRules]:
    """Its command line's rules, such as `Mcp(server:tool)`."""
    rules = [rule for each in files for rule in each.names("permissions", "deny")]
    denied = [found[1].strip() for rule in rules if (found := re.fullmatch(r"Mcp\((.*)\)", rule.strip()))]
    yield ToolRules.qualified(server, ":", _each(denied, "deny"))


def _gemini(files: list[Settings], server: str) -> Iterator[ToolRules]:
    names = [name for each in files for name in each.names("tools", "exclude") + each.names("excludeTools")]
    denied = _each((GEMINI_SHORTENED.sub("*", name) for name in names), "deny")
    # Its versions have had three ways of naming a server's tool. The latest adds "mcp_" unless it is there.
    latest = server if f"{server}_".startswith("mcp_") else f"mcp_{server}"
    for prefix, separator in ("", ""), (server, "__"), (latest, "_"):
        yield ToolRules.of(prefix, separator, denied)


def _gemini_policies(files: list[Settings], server: str) -> Iterator[ToolRules]:
    """The user's policies outrank the project's. Within each, the highest priority wins, and then the strictest."""
    policies = [each for each in files if each.path.suffix == ".toml"]
    folders = [each.path.parent for each in policies]
    ranked = []
    for policy in policies:
        if not isinstance(listed := policy.find("rule") or [], list):
            raise policy.error(("rule",), "must be written [[rule]]")
        for rule in (Settings(policy.path, each) for each in listed):
            decision, priority = rule.find("decision"), rule.find("priority") or 0
            if decision not in ("allow", "ask_user", "deny") or not isinstance(priority, int):
                raise rule.error(("rule",), "must have the decision allow, ask_user or deny, and a whole priority")
            if not (tools := _gemini_tools(rule, server)) or "default" not in (rule.names("modes") or ["default"]):
                continue
            verdict = GEMINI_DECISIONS[decision]
            if all(rule.find(key) is None for key in GEMINI_CONDITIONS):
                rank = -folders.index(policy.path.parent), priority, VERDICTS.index(verdict)
                ranked += [(rank, tool, verdict) for tool in tools]
            elif verdict == "deny":
                raise rule.not_applied("rule")
            elif verdict == "ask":  # of some calls: asking of all is safe, but must lift no denial
                yield ToolRules.of("", "", _each(tools, "ask"))
    yield ToolRules.of("", "", [(tool, verdict) for _, tool, verdict in sorted(ranked)])


def _gemini_tools(rule: Settings, server: str) -> list[str]:
    """The server's tools that a rule of a policy is about, as patterns for the server's own names."""
    if rule.find("commandPrefix") or rule.find("commandRegex"):  # it is about the shell
        return []
    name = rule.find("toolName")
    names = [name] if isinstance(name, str) else rule.names("toolName") or ["*"]
    if (named := rule.find("mcpName")) is not None:
        return names if named in (server, "*") else []
    prefixes = (f"mcp_{server}_", "mcp_*_", f"{server}__", "*__")
    tools = [name.removeprefix(prefix) for name in names for prefix in prefixes if name.startswith(prefix)]
    return ["*"] if {"*", "mcp_*"} & set(names) else tools


def _kiro(files: list[Settings], server: str) -> Iterator[ToolRules]:
    """An agent's `tools` are all that it may use. Of the rules in all its files, the strictest holds."""

    def rules(default: Verdict, *lists: tuple[list[str], Verdict]) -> ToolRules:
        listed = [("*" if name == "@mcp" else name.removeprefix("@"), on) for names, on in lists for name in names]
        return ToolRules.qualified(server, "/", [("*", default), *listed])

    def of_servers(key: str) -> list[str]:  # the other names are of Kiro's own tools
        return [name for name in files[-1].names(key) if name == "*" or name.startswith("@")]

    unlisted = _switched(files[-1].find("tools") is None)
    yield rules(unlisted, (of_servers("tools"), "allow"), (of_servers("excludedTools"), "deny"))
    for settings in files:
        for rule in _kiro_permissions(settings):
            if (effect := rule.find("effect")) != "allow" and rule.find("capability") in ("mcp", "all"):
                yield rules("allow", (rule.names("match") or ["*"], effect), (rule.names("exclude"), "allow"))


def _kiro_permissions(settings: Settings) -> Iterator[Settings]:
    listed = settings.find("permissions")
    if isinstance(listed, dict) and listed.keys() <= {"rules", "policies"}:
        listed = listed.get("rules")
    if not isinstance(listed, list | None):
        raise settings.error(("permissions",), "must have its list under the key rules")
    for each in listed or ():
        rule = Settings(settings.path, each)
        if rule.find("effect") not in ("allow", "ask", "deny") or not isinstance(rule.find("capability"), str):
            raise settings.error(("rules",), "must each have a capability, and the effect allow, ask or deny")
        yield rule


def _opencode(files: list[Settings], server: str) -> Iterator[ToolRules]:
    agent = str(_last(each.find("default_agent") for each in files) or "build")
    rules = []
    for within in (), ("agent", agent):
        for each in files:
            if each.find(*within, "permissions"):  # opencode 2
                raise each.not_applied("permissions")
            switches = (*within, "tools")
            rules += [(name, _switched(each.flag(*switches, name) is not False)) for name in each.table(*switches)]
            for_all = each.find(*within, "permission")
            actions = {"*": for_all} if isinstance(for_all, str) else each.table(*within, "permission")
            for name, action in actions.items():
                # A table gives an action for each input, and a server's tools have only the input "*".
                if action := action.get("*") if isinstance(action, dict) else action:
                    rules.append((name, action if action in VERDICTS else "deny"))
    yield ToolRules.of(server, "_", rules)


def _zed(files: list[Settings], server: str) -> Iterator[ToolRules]:
    name = str(_last(each.find("agent", "default_profile") for each in files) or "write")
    profile = ("agent", "profiles", name)
    all_on = _last([name == "write", *(each.flag(*profile, "enable_all_context_servers") for each in files)])
    tools = (*profile, "context_servers", server, "tools")
    chosen = [(tool, _switched(each.flag(*tools, tool))) for each in files for tool in each.table(*tools)]
    yield ToolRules.of("", "", [("*", _switched(all_on)), *chosen])

    permissions = ("agent", "tool_permissions")
    actions = [("*", each.find(*permissions, "default")) for each in files]
    for each in files:
        actions += [
            (key, each.find(*permissions, "tools", key, "default")) for key in each.table(*permissions, "tools")
        ]
    verdicts: dict[str, Verdict] = {"deny": "deny", "confirm": "ask"}
    rules = [(key, verdicts.get(str(action), "allow")) for key, action in actions if action]
    yield ToolRules.of(f"mcp:{server}", ":", rules)


def _last(values: Iterable[Any]) -> Any:
    """The value that the last file to have one gives."""
    return next((value for value in reversed([*values]) if value is not None), None)


TOOL_RULES: dict[str | None, list[Callable[[list[Settings], str], Iterator[ToolRules]]]] = {
    "claude-code": [_claude_code],
    "codex": [_codex],
    "cursor": [_cursor],
    "gemini": [_gemini, _gemini_policies],
    "kiro": [_kiro],
    "opencode": [_opencode],
    "zed": [_zed],
    None: [_claude_code, _gemini],  # their keys mean nothing else, so a copy under another name keeps them
}
