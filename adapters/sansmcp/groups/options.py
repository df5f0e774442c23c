"""How the options of a group, of one server and of its file make one client's arguments."""

from collections.abc import Mapping
from typing import Any

from attrs import asdict, evolve

from sansmcp.configs.server import ServerConfig
from sansmcp.links.options import HttpOptions
from sansmcp.transports.built_in import StdioServerParameters, is_binding
from sansmcp_core import UsageError


def check_filters(options: Mapping[str, Any]) -> dict[str, Any]:
    """A copy whose filters can be read once for each server."""
    checked = dict(options)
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
