"""How each host's settings hide tools. A reader takes the files, with the server file last, and a server's name."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .server import ToolRules
from .syntax import Settings

# What Gemini's versions put in place of the middle of a name that is over 63 characters.
GEMINI_SHORTENED = re.compile(r"(?<=^.{30})\.\.\.(?=.{30}$)|(?<=^.{28})___(?=.{32}$)")
# What makes a rule in one of Gemini's policies depend on the call.
GEMINI_CONDITIONS = ("argsPattern", "toolAnnotations", "subagent", "interactive")


def _claude_code(files: list[Settings], server: str) -> Iterator[ToolRules]:
    denied = [rule for each in files for rule in each.names("permissions", "deny")]
    yield ToolRules.of(f"mcp__{server}", "__", [(rule, False) for rule in denied])


def _cursor(files: list[Settings], server: str) -> Iterator[ToolRules]:
    """Its command line's rules, such as `Mcp(server:tool)`."""
    rules = [rule for each in files for rule in each.names("permissions", "deny")]
    denied = [(found[1].strip(), False) for rule in rules if (found := re.fullmatch(r"Mcp\((.*)\)", rule.strip()))]
    yield ToolRules.qualified(server, ":", denied)


def _gemini(files: list[Settings], server: str) -> Iterator[ToolRules]:
    names = [name for each in files for name in each.names("tools", "exclude") + each.names("excludeTools")]
    denied = [(GEMINI_SHORTENED.sub("*", name), False) for name in names]
    # Its versions have had three ways of naming a server's tool. The latest adds "mcp_" unless it is there.
    latest = server if f"{server}_".startswith("mcp_") else f"mcp_{server}"
    for prefix, separator in ("", ""), (server, "__"), (latest, "_"):
        yield ToolRules.of(prefix, separator, denied)


def _gemini_policies(files: list[Settings], server: str) -> Iterator[ToolRules]:
    """The user's policies outrank the project's. Within each, the highest priority wins, and then a denial."""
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
            if all(rule.find(key) is None for key in GEMINI_CONDITIONS):
                ranked += [(-folders.index(policy.path.parent), priority, decision == "deny", tool) for tool in tools]
            elif decision == "deny":
                raise rule.not_applied("rule")
    yield ToolRules.of("", "", [(tool, not denied) for _, _, denied, tool in sorted(ranked)])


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
    """An agent's `tools` are all that it may use. A rule that denies, in any file, outranks those that allow."""

    def rules(default: bool, *lists: tuple[list[str], bool]) -> ToolRules:
        listed = [("*" if name == "@mcp" else name.removeprefix("@"), on) for names, on in lists for name in names]
        return ToolRules.qualified(server, "/", [("*", default), *listed])

    def of_servers(key: str) -> list[str]:  # the other names are of Kiro's own tools
        return [name for name in files[-1].names(key) if name == "*" or name.startswith("@")]

    yield rules(files[-1].find("tools") is None, (of_servers("tools"), True), (of_servers("excludedTools"), False))
    for settings in files:
        for rule in _kiro_permissions(settings):
            if rule.find("effect") == "deny" and rule.find("capability") in ("mcp", "all"):
                yield rules(True, (rule.names("match") or ["*"], False), (rule.names("exclude"), True))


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
            rules += [(name, each.flag(*within, "tools", name) is not False) for name in each.table(*within, "tools")]
            for_all = each.find(*within, "permission")
            actions = {"*": for_all} if isinstance(for_all, str) else each.table(*within, "permission")
            for name, action in actions.items():
                # A table gives an action for each input, and a server's tools have only the input "*".
                if action := action.get("*") if isinstance(action, dict) else action:
                    rules.append((name, action in ("allow", "ask")))
    yield ToolRules.of(server, "_", rules)


def _zed(files: list[Settings], server: str) -> Iterator[ToolRules]:
    name = str(_last(each.find("agent", "default_profile") for each in files) or "write")
    profile = ("agent", "profiles", name)
    all_on = _last([name == "write", *(each.flag(*profile, "enable_all_context_servers") for each in files)])
    tools = (*profile, "context_servers", server, "tools")
    chosen = [(tool, bool(each.flag(*tools, tool))) for each in files for tool in each.table(*tools)]
    yield ToolRules.of("", "", [("*", all_on), *chosen])

    permissions = ("agent", "tool_permissions")
    actions = [("*", each.find(*permissions, "default")) for each in files]
    for each in files:
        actions += [
            (key, each.find(*permissions, "tools", key, "default")) for key in each.table(*permissions, "tools")
        ]
    yield ToolRules.of(f"mcp:{server}", ":", [(key, action != "deny") for key, action in actions if action])


def _last(values: Iterable[Any]) -> Any:
    """The value that the last file to have one gives."""
    return next((value for value in reversed([*values]) if value is not None), None)


TOOL_RULES: dict[str | None, list[Callable[[list[Settings], str], Iterator[ToolRules]]]] = {
    "claude-code": [_claude_code],
    "cursor": [_cursor],
    "gemini": [_gemini, _gemini_policies],
    "kiro": [_kiro],
    "opencode": [_opencode],
    "zed": [_zed],
    None: [_claude_code, _gemini],  # their keys mean nothing else, so a copy under another name keeps them
}
