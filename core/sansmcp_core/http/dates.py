"""Dates in HTTP headers. The core has no clock, so one means something only beside the response's own `Date`."""

from sansmcp_core.machine.io import HttpHead


def read_date(date: str) -> float | None:
    """Seconds since 1970, or None if it cannot be read."""
    if not date:
        return None
    try:
        from email.utils import mktime_tz, parsedate_tz  # slow to load, and few servers need it

        parts = parsedate_tz(date)
        return None if parts is None else float(mktime_tz(parts))
    except (ValueError, OverflowError, OSError):  # the last if no descriptor is left to import with
        return None


def retry_after_seconds(head: HttpHead) -> float | None:
    """How long the server asks us to wait, in either form of Retry-After (RFC 9110, section 10.2.3)."""
    value = (head.get("retry-after") or "").strip()
    if value.isdecimal():
        return float(value)
    if (then := read_date(value)) is None or (now := read_date(head.get("date") or "")) is None:
        return None
    return max(then - now, 0.0)
