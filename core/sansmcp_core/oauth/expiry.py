"""When a store may delete a document, since all that it holds is a sign-in that nobody has finished."""

from typing import Any

GRACE = 60.0  # seconds; a redirect that is a little late is still told so
REFUSAL_LIFE = 24 * 3600.0  # seconds for which the next try remembers that a provider refused offline_access
LONGEST = 365 * 24 * 3600.0  # a `sign_in_timeout` beyond this means "never", and may be more than a store can count


def seconds_to_keep(document: dict[str, Any], now: float) -> float | None:
    """For how long after the Unix time `now` a store's document is of use, unless it is saved again.

    None is for good: it has tokens, a registration, or anything that this release does not know.
    """
    steps = document.get("steps", {})
    if "version" not in document or not isinstance(steps, dict):
        return None
    if _has_more(document, "version", "steps") or _has_more(steps, "pending", "no_offline_access"):
        return None
    lives = [each["expires_at"] - now for each in steps.get("pending", ())]
    life = max([REFUSAL_LIFE if steps.get("no_offline_access") else 0.0, *lives])
    return GRACE + life if life < LONGEST else None


def _has_more(members: dict[str, Any], *known: str) -> bool:
    return any(value for name, value in members.items() if name not in known)
