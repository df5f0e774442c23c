"""Which credentials a user's session has, and when two clients with one name may share that session."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from attrs import evolve, fields

from sansmcp.links.options import Credentials, HttpOptions, is_token_function


def session_key(auth: Credentials) -> Hashable:
    """Equal only for an `auth` that could not act as anyone else. One may be made anew for each request."""
    if auth is None or isinstance(auth, tuple):
        return auth
    if is_token_function(auth):  # each call asks its own function, and the session notices another token
        return "token"
    if not _is_oauth(auth):
        return id(auth)  # which stays its own, since the session holds it
    oauth: Any = auth
    settings = [getattr(oauth, each.name) for each in fields(type(oauth)) if each.init and each.name != "store"]
    return oauth.store is None or oauth._access.identity, *map(_comparable, settings)


def _comparable(setting: object) -> Hashable:
    if isinstance(setting, Mapping):
        return repr(dict(setting))
    return setting if type(setting).__hash__ is not None else id(setting)


def _is_oauth(auth: object) -> bool:
    """Without importing it, which users who have tokens of their own would pay for."""
    return hasattr(auth, "_access")


def settings_for(name: str, headers: Mapping[str, str], auth: Any, common: HttpOptions) -> HttpOptions:
    """The common settings, with a user's own headers and `auth`."""
    own = {str(header).lower(): value for header, value in headers.items()}
    if auth is None and "authorization" not in own:  # or the common credentials would replace the user's
        auth = common.auth
    if hasattr(auth, "for_user") and auth is common.auth:
        auth = auth.for_user(name)
    return evolve(common, headers={**common.headers, **own}, auth=auth)
