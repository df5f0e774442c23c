"""Clients that share a store sign in to a server one at a time, so that the first one's token serves the rest."""

from collections.abc import Iterator
from contextlib import contextmanager

from sansmcp_core.protocol.errors import AuthError

from .records import SignInOwner, SourceKey


class SignInLock:
    """One client's claim to be the one that signs in.

    The holders are kept in memory and not in the store, where a killed program would hold up the next for minutes.
    Different accounts take turns too, since the person could not tell two open sign-in pages apart.
    """

    def __init__(self, key: SourceKey, owner: SignInOwner) -> None:
        self._key = key
        self._owner = owner
        self._waiting_for: SignInLock | None = None
        self._released = False
        self._failure = ""

    def try_acquire(self, holders: dict[SourceKey, "SignInLock"]) -> bool:
        """Raises if the sign-in that we waited for has failed: a person who said no is not asked by each client."""
        holder = holders.get(self._key)
        # A holder in another thread notes its failure and then releases, so we read the two in the opposite order.
        is_free = holder is None or holder._released
        awaited = self._waiting_for
        if awaited is not None and awaited._failure and awaited._owner == self._owner:
            raise AuthError(f"Another client's sign-in to the same server failed: {awaited._failure}")
        if is_free:
            holders[self._key] = self
        self._waiting_for = None if is_free else holder
        return is_free

    @contextmanager
    def released_afterwards(self) -> Iterator[None]:
        try:
            yield
        except AuthError as error:
            self._failure = error.message
            raise
        finally:
            self._released = True
