"""Many servers as one: all that `ClientGroup` and `SyncClientGroup` have in common."""

from .member import ServerStatus

__all__ = ["ServerStatus"]
