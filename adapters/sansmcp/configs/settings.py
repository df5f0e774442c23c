"""One file of a host's settings."""

from pathlib import Path
from typing import Any, NamedTuple

from .server import ConfigError


class Settings(NamedTuple):
    """One file's contents. A value of the wrong type is an error, since it may have been meant to forbid something."""

    path: Path
    document: Any

    def find(self, *keys: str) -> Any:
        found = self.document
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def names(self, *keys: str) -> list[str]:
        found = self.find(*keys)
        if found is not None and not (isinstance(found, list) and all(isinstance(each, str) for each in found)):
            raise self.error(keys, "must be a list of names")
        return found or []

    def table(self, *keys: str) -> dict[str, Any]:
        if (found := self.find(*keys)) is not None and not isinstance(found, dict):
            raise self.error(keys, "must map names to values")
        return found or {}

    def flag(self, *keys: str) -> bool | None:
        if (found := self.find(*keys)) is not None and not isinstance(found, bool):
            raise self.error(keys, "must be true or false, without quotes")
        return found

    def error(self, keys: tuple[str, ...], why: str) -> ConfigError:
        return ConfigError(f"{'.'.join(keys)} in {self.path} {why}")

    def not_applied(self, key: str) -> ConfigError:
        return self.error((key,), "has rules that only its host can apply; to do without, list the server elsewhere")
