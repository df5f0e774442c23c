"""How the options of a group, of one server and of its file make one client's arguments."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from attrs import asdict, evolve

from sansmcp.configs.server import ServerConfig
from sansmcp.links.options import HttpOptions
from sansmcp.transports.built_in import StdioServerParameters, check_errlog, is_binding
from sansmcp_core import UsageError
from sansmcp_core.protocol.checks import check_positive


def check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Check the options that are the group's own. Returns a copy whose filters can be read for each server."""
    checked = dict(options)
    if not isinstance(options.get("lazy", False), bool):
        raise UsageError("lazy must be True or False; to say where catalogues are stored, give catalogue_folder")
    if not isinstance(options.get("catalogue_folder"), str | PathLike | None):
        raise UsageError("catalogue_folder must be the path of a folder")
    if options.get("idle_seconds") is not None:
        check_positive("idle_seconds", options["idle_seconds"])
    if "errlog" in options:
        check_errlog(options["errlog"])
    for option in "include_tools", "exclude_tools":
        if (names := options.get(option)) is not None:
            checked[option] = tuple(names)
            if isinstance(names, str) or not all(isinstance(name, str) for name in checked[option]):
                raise UsageError(f"{option} must be a list of names")
    return checked


def combine(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """The last layer wins, but none lets in a tool that another keeps out, or drops another's middleware."""
    options = {name: value for layer in layers for name, value in layer.items()}
    included = [set(names) for layer in layers if (names := layer.get("include_tools")) is not None]
    options["include_tools"] = tuple(set.intersection(*included)) if included else None
    options["exclude_tools"] = tuple(name for layer in layers for name in layer.get("exclude_tools") or ())
    for option in "middleware", "tool_rules":
        if len(lists := [layer[option] for layer in layers if option in layer]) > 1:
            options[option] = [each for given in lists for each in given]
    return options


def settings_of(server: Any) -> object:
    """What must stay equal for a reload to leave the server running."""
    if isinstance(server, ServerConfig):
        return server._essence()
    return (server, server._entry) if isinstance(server, StdioServerParameters) else server


def client_arguments(server: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """`auth` and `http_client` are for URLs. A command goes without, and a binding takes no credentials from them."""
    if is_binding(server):
        options.pop("auth", None)
        if isinstance(settings := options.pop("http_client", None), HttpOptions):
            options["http_client"] = evolve(settings, headers=None, auth=None)
    if not isinstance(server, ServerConfig | StdioServerParameters):
        return server, options
    auth, shared = options.pop("auth", None), options.pop("http_client", None)
    if isinstance(server, StdioServerParameters):
        return server, options
    if server.url is not None and shared is not None:
        if not isinstance(shared, HttpOptions):
            raise UsageError("With a file's servers, http_client must be an HttpOptions")
        beneath = evolve(server, headers={}).updated(**asdict(shared, recurse=False))
        server = beneath.updated(headers=server.headers, **server._http)
    if server.url is not None and auth is not None:
        server = server.updated(auth=auth)
    return server if server.disabled or server.error else server.target(), server.client_options(**options)
