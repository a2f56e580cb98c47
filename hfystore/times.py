"""A document's time: ISO 8601 in UTC for users, and microseconds since 1970 in the table."""

import threading
import time
from datetime import UTC, date, datetime, timedelta

from hfystore.errors import InputError

_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_DAY = timedelta(days=1) // _TICK
_ticking, _last = threading.Lock(), 0


def now() -> int:
    """Never twice the same, so that of two notes in one call the second is the later."""
    global _last
    with _ticking:
        _last = max(_last + 1, time.time_ns() // 1000)
        return _last


def spell_time(microseconds: int | None) -> str | None:
    if microseconds is None:
        return None
    return (_EPOCH + microseconds * _TICK).isoformat().replace("+00:00", "Z")


def parse_time(value: object) -> int:
    """A time without a zone is in UTC.

    >>> spell_time(parse_time("2027-01-04 10:30+01:00"))
    '2027-01-04T09:30:00Z'
    """
    try:
        moment = datetime.fromisoformat(str(value).strip().upper())
        return (moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC) - _EPOCH) // _TICK
    except (ValueError, OverflowError):
        raise InputError(
            f"updated must be an ISO 8601 time, such as 2027-01-04T09:30:00Z, not {value!r}"
        ) from None


def parse_span(value: object) -> tuple[int, int]:
    """The first and the last microsecond. A date stands for its whole day."""
    first = parse_time(value)
    try:
        date.fromisoformat(str(value).strip())
    except ValueError:
        return first, first
    return first, first + _DAY - 1
