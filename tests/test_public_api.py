"""What is exported changes only on purpose: `python tests/test_public_api.py` then writes public_api.txt anew."""

import dis
import inspect
import re
import subprocess
import sys
from enum import Enum
from functools import cached_property
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import attrs

from sansmcp_core import models
from sansmcp_core.models.codec import fields_of

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    "sansmcp",
    "sansmcp.compat",
    "sansmcp.oauth",
    "sansmcp.oauth.redis",
    "sansmcp.forms",
    "sansmcp.providers",
    "sansmcp.serve",
    "sansmcp.server",
    "sansmcp.skills",
    "sansmcp.testing",
    "sansmcp.types",
    "sansmcp.websocket",
    "sansmcp_core",
    "sansmcp_core.requests",
    "sansmcp_core.server",
    "sansmcp_core.testing",
    "sansmcp_core.testing.faults",
    "sansmcp_core.testing.steps",
    "sansmcp_core.testing.strategies",
]
# By class, the members through which our own parts talk to one another, or which only keep an argument. They are not
# public, in its subclasses either, and the manual does not offer them.
AS_HTTP = "release start"
AS_OWNER = "awaited broke_rule connected deliver expired failed lost missed"
SEAMS = {
    "Authorized": f"{AS_HTTP} identify",
    "Bearer": f"{AS_HTTP} identify",
    "Client": "auth raise_exceptions read_timeout_seconds",
    "Cookies": AS_HTTP,
    "Diagnosis": "failed",
    "Envelope": "call headers ignores_read_timeout lasting method settled waiter written",
    "Exchanges": f"{AS_HTTP} one_user",
    "FullBinding": "abandon answers_all fall_back identify mirrors_headers open reopens sends_headers speak_as"
    " unopened_twin",
    "Http": AS_HTTP,
    "Http1": f"{AS_HTTP} timed_out",
    "LocalError": "CODE NOT_RUN",
    "MCPServer": "open_peer",
    "Messages": "one_user",
    "OAuth": "attach",
    "Offer": "page prompt resource",
    "Offered": "input_schema output_schema pattern values",
    "Relay": AS_OWNER,
    "Replay": "open_peer",
    "Responder": AS_OWNER,
    "Revocation": "start",
    "ScriptedServer": "definitions open_peer probe prompts resources startup tools ttl_ms",
    "World": "another_binding awake_from carry_out endless_error failure forget_client move_to"
    " new_record next_time note_waiting step stuck_error time_after",
}


class Shown(str):
    __repr__ = str.__str__


def default_of(parameter):
    """Only plain values are pinned: the repr of any other may change."""
    default = parameter.default
    is_plain = default is parameter.empty or default == () or type(default) in (str, int, float, bool, type(None))
    return default if is_plain else Shown("...")


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # an exception with no `__init__` of its own
        return ""
    shown = [each.replace(annotation=each.empty, default=default_of(each)) for each in found if each.name != "self"]
    return str(inspect.Signature(shown))


def describe_class(name, cls):
    if issubclass(cls, models.Model) and cls is not models.Model:
        fields = [field.name for field in attrs.fields(cls) if field.name != "extra"]
        yield f"{name}: {' '.join(fields)}".strip()
        # `Model`'s own members have their lines once, under its name. A wire name is only another way to a field.
        shown = {*fields, *fields_of(cls), *dir(models.Model)}
        yield from describe_members(name, cls, {each for each in dir(cls) if each[0] != "_"} - shown)
        return
    if issubclass(cls, Enum):
        yield f"{name}: {' '.join(cls.__members__)}"
        return
    is_error = issubclass(cls, Exception)
    yield name + parameters(cls) + f" < {cls.__base__.__name__}" * is_error
    fields = [field.name for field in attrs.fields(cls)] if attrs.has(cls) else getattr(cls, "_fields", ())
    ours = [cls] if is_error else [base for base in cls.__mro__ if base.__module__.startswith("sansmcp")]
    members = {each for base in ours for each in (*vars(base), *attributes_of(base)) if each[0] != "_"}
    yield from describe_members(name, cls, members - {*fields})


def attributes_of(cls):
    """What only its instances have: those that the class declares, and those that it sets and its docstring names."""
    named = set(re.findall(r"`(\w+)`", cls.__doc__ or ""))
    steps = dis.get_instructions(cls.__init__) if inspect.isfunction(vars(cls).get("__init__")) else ()
    stored = {step.argval for step in steps if step.opname == "STORE_ATTR"}
    return {*inspect.get_annotations(cls), *(named & stored)}


def describe_members(name, cls, members):
    hidden = {member for base in cls.__mro__ for member in SEAMS.get(base.__name__, "").split()}
    for member in sorted(members - hidden):
        value = getattr(cls, member, None)
        yield f"{name}.{member}{parameters(value) if callable(value) else ''}"


def describe():
    described = set()
    for module in map(import_module, MODULES):
        for name in sorted(module.__all__):
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value) and (value not in described or name == f"sansmcp.{value.__name__}"):
                described.add(value)
                yield from describe_class(name, value)
            else:
                yield name + parameters(value) if inspect.isroutine(value) else name


def test_names_and_signatures_are_as_pinned():
    assert list(describe()) == PINNED.read_text(encoding="utf-8").splitlines()


def is_documented(owner, name):
    """Whether a class, function, method or property has a docstring. A method may inherit that of one it overrides."""
    value = getattr(owner, name, None)
    if inspect.isclass(value) and value.__module__ != "builtins":  # a named tuple's default one is its signature
        return bool(value.__doc__) and not value.__doc__.startswith(f"{value.__name__}(")
    if not (inspect.isroutine(value) or isinstance(value, property | cached_property)):
        return True
    return any(getattr(each, name).__doc__ for each in getattr(owner, "__mro__", [owner]) if hasattr(each, name))


def test_every_public_class_function_and_method_has_a_docstring():
    names = [re.match(r"[\w.]+", line)[0].rpartition(".") for line in describe()]
    assert [f"{owner}.{name}" for owner, _, name in names if not is_documented(resolve_name(owner), name)] == []


def test_completion_offers_the_names_that_are_not_loaded_yet():
    code = "import sansmcp; print(sorted({*sansmcp.__all__} - {*dir(sansmcp)}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in describe()), encoding="utf-8")
