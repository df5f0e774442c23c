"""Keeps a sign-in to one of an application's users, when each brings an `OAuth` that does not say whose it is.

Such objects may have the same store, by mistake or by default. Nothing in one process can tell, so the first user is
noted in the store, until that sign-in is forgotten. Anyone else is refused.
"""

from collections.abc import Callable
from typing import Any

from sansmcp_core.protocol.errors import AuthError

from .owners import fingerprint, owner_of
from .records import Document, KeptChange
from .settings import OAuthSettings
from .step_records import SoleUser, StepRecords, editing_steps
from .store import parse_server


class SoleUserGuard:
    """Stands between the questions of one user's session and the store."""

    def __init__(self, url: str, settings: OAuthSettings, user: str) -> None:
        self._url, self._settings, self._user = url, settings, fingerprint(user)
        self._is_written = False

    def guard(self, kind: str, function: Any) -> tuple[str, Any]:
        """The kind and the params of the question to answer in place of this one."""
        if kind not in ("oauth-load", "oauth-update") or isinstance(function, KeptChange):  # those are its own tokens
            return kind, function
        return kind if self._is_written else "oauth-update", self._unless_anothers(function)

    def _unless_anothers(self, function: Callable[[Document], Any]) -> Callable[[Document], Any]:
        def guarded(document: Document) -> Any:
            if editing_steps(self._claim)(document):
                return function(document)
            return AuthError(
                "This user's OAuth has the same store as another user's, and would share their sign-in: "
                "give each user auth.for_user(name), or a store of their own"
            )

        return guarded

    def _claim(self, steps: StepRecords) -> bool:
        ours = SoleUser(owner=owner_of(parse_server(self._url), self._settings), user=self._user)
        self._is_written = ours in steps.sole_users  # known only by reading it back, since a save may fail
        if all(each.owner != ours.owner for each in steps.sole_users):
            steps.sole_users.append(ours)
        return ours in steps.sole_users
