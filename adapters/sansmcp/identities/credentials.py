"""Which credentials a user's session has, and when two clients with one name may share that session."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from threading import Event
from typing import Any

from attrs import evolve, fields

from sansmcp.links.options import Credentials, HttpOptions, is_token_function
from sansmcp_core import Question


def session_key(auth: Credentials) -> Hashable:
    """Equal only for an `auth` that could not act as anyone else. One may be made anew for each request."""
    if auth is None or isinstance(auth, tuple):
        return auth
    if is_token_function(auth):  # each call asks its own function, and the session notices another token
        return "token"
    if not is_oauth(auth):
        return id(auth)  # the session keeps `auth` alive, so no other object can get this id
    oauth: Any = auth
    settings = [getattr(oauth, each.name) for each in fields(type(oauth)) if each.init and each.name != "store"]
    return oauth.store is None or oauth._access.identity, *map(_comparable, settings)


def _comparable(setting: object) -> Hashable:
    if isinstance(setting, Mapping):
        return repr(dict(setting))
    return setting if type(setting).__hash__ is not None else id(setting)


def is_oauth(auth: object) -> bool:
    """Without importing it, which users who have tokens of their own would pay for."""
    return hasattr(auth, "_access")


def settings_for(name: str, headers: Mapping[str, str], auth: Any, common: HttpOptions) -> HttpOptions:
    """The common settings, with a user's own headers and `auth`."""
    own = {str(header).lower(): value for header, value in headers.items()}
    if auth is None and "authorization" not in own:  # or the common credentials would replace the user's
        auth = common.auth
    is_common = auth is common.auth
    if is_common and hasattr(auth, "for_user"):
        auth = auth.for_user(name)
    return evolve(common, headers={**common.headers, **own}, auth=auth)


def kept_to_one_user(answerer: Any, name: str, auth: Any, url: str) -> Callable[[Question, Event], Any] | None:
    """What answers the questions of `auth`, so that no other user gets the sign-in of a person that it stores."""
    if not is_oauth(auth) or auth._access is not auth._shared or auth.grant != "authorization_code":
        return answerer  # type: ignore[no-any-return]
    from sansmcp_core.oauth.sole_user import SoleUserGuard

    guard = SoleUserGuard(url, auth, name).guard
    return lambda question, withdrawn: answerer(Question(*guard(question.kind, question.params)), withdrawn)
