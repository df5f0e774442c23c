"""What this client says of itself: its name and its capabilities, in the words of each revision."""

from collections.abc import Mapping
from typing import Any

from sansmcp_core import models
from sansmcp_core.models import codec
from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.extensions import Extension
from sansmcp_core.protocol.revisions import (
    CLIENT_CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LATEST_LEGACY,
    MODERN,
    PROTOCOL_VERSION_KEY,
    SINCE_2025_06,
    SINCE_2025_11,
)
from sansmcp_core.version import __version__


def capabilities(config: Config, extensions: tuple[Extension, ...], revision: str) -> dict[str, Any]:
    declared: dict[str, Any] = {}
    if config.roots:
        declared["roots"] = {} if revision in MODERN else {"listChanged": True}
    for name, given, default in (
        ("sampling", config.sampling, {}),
        ("elicitation", config.elicitation, {"form": {}, "url": {}}),
    ):
        if given is not False:
            declared[name] = default if given is True else codec.unstructure(given, revision)
    if advertised := {each.id: dict(each.settings) for each in extensions if revision in each.span}:
        declared["extensions"] = advertised
    return declared


def declared_capabilities(config: Config, extensions: tuple[Extension, ...], revision: str) -> dict[str, Any]:
    """What the server is told."""
    own = capabilities(config, extensions, revision)
    return own if config.declares is None else on_behalf_of(config.declares, own, revision)


def on_behalf_of(client: Mapping[str, Any], own: Mapping[str, Any], revision: str) -> dict[str, Any]:
    """The capabilities of a bridge's client, with the extensions that the bridge itself serves."""
    declared = dict(client)
    if "roots" in declared and revision in MODERN:
        declared["roots"] = {key: value for key, value in declared["roots"].items() if key != "listChanged"}
    if "extensions" in own:
        declared["extensions"] = declared.get("extensions", {}) | own["extensions"]
    return declared


def _info(config: Config, revision: str) -> dict[str, Any]:
    if config.client_info is None:
        return {"name": "sansmcp", "version": __version__}
    return codec.unstructure(config.client_info, revision, as_type=models.Implementation)


def request_meta(config: Config, extensions: tuple[Extension, ...], revision: str) -> dict[str, Any]:
    """What every modern request carries."""
    return {
        PROTOCOL_VERSION_KEY: revision,
        CLIENT_INFO_KEY: _info(config, revision),
        CLIENT_CAPABILITIES_KEY: declared_capabilities(config, extensions, revision),
    }


def handshake_params(
    config: Config, extensions: tuple[Extension, ...], revision: str = LATEST_LEGACY, *, plain: bool = False
) -> dict[str, Any]:
    """`plain` leaves out the details of capabilities, as every revision before 2025-11-25 does."""
    declared = declared_capabilities(config, () if plain else extensions, LATEST_LEGACY)
    if plain or revision not in SINCE_2025_11:
        if "sampling" in declared:
            declared["sampling"] = {}
        # An empty object means forms, so a client that takes only URLs cannot say so in this way.
        modes = declared.pop("elicitation", None)
        if modes is not None and (not modes or "form" in modes) and revision in SINCE_2025_06:
            declared["elicitation"] = {}
    return {"protocolVersion": revision, "capabilities": declared, "clientInfo": _info(config, revision)}
