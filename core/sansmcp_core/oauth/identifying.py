"""Which account a sign-in is, and the calls that wait for a look at the store to learn theirs."""

from collections.abc import Callable

from attrs import define

from sansmcp_core.machine.account import NOBODY, account_changed
from sansmcp_core.protocol.errors import AuthError

from .records import TokenRecord


def account_name(record: TokenRecord | None) -> str:
    """A refresh keeps a sign-in's id. Any new sign-in may be another person's, unless no person is involved."""
    if record is None:
        return NOBODY
    if record.grant == "client_credentials":
        return f"{record.client.client_id} at {record.provider.issuer}"
    return record.id


@define
class _Asker:
    name: str  # of the account, as far as was known when the call began
    changes: int  # the sign-ins and sign-outs that this process had made by then
    began: float  # Unix time
    has_had_a_look: bool = False  # one has begun since


class Askers:
    """Calls that have begun when the store was due to be read. Each is given the name of its account, or an error."""

    def __init__(self, store_changes: Callable[[], int]) -> None:
        self._store_changes = store_changes
        self._waiting: dict[Callable[[str | AuthError], None], _Asker] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, then: Callable[[str | AuthError], None], name: str, time: float) -> Callable[[], None]:
        """Returns the function that takes it off again."""
        self._waiting[then] = _Asker(name, self._store_changes(), time)

        def leave() -> None:
            self._waiting.pop(then, None)

        return leave

    def note_look(self) -> None:
        for asker in self._waiting.values():
            asker.has_had_a_look = True

    def answer(self, found: str | AuthError, is_unsure: bool, obtained_at: float) -> None:
        """A flow has ended. If the store is due to be read again, only those are answered for whom it was read.

        `obtained_at` is when the account that was found got its tokens, which is all that another process tells us.
        """
        for then, asker in list(self._waiting.items()):
            if then not in self._waiting or (is_unsure and not asker.has_had_a_look and isinstance(found, str)):
                continue
            del self._waiting[then]
            is_newer = asker.changes != self._store_changes() or (asker.name != NOBODY and asker.began < obtained_at)
            if isinstance(found, AuthError):
                then(found.copy())
            elif found != asker.name and is_newer:  # the store was slow, and has moved on
                then(account_changed())
            else:
                then(found)
