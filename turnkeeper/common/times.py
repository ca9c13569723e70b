"""A user's time zone, and the time of an event."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from turnkeeper.common.text import one_line
from turnkeeper.errors import InvalidInput

MAX_YEARS_AHEAD = 10
LONGEST_WAIT = timedelta(days=366 * MAX_YEARS_AHEAD)
_CLOCK_SKEW = timedelta(minutes=1)


def checked_zone(name: object) -> ZoneInfo:
    try:
        if isinstance(name, str):
            return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        pass
    raise InvalidInput(f"There is no time zone {one_line(repr(name), 60)}. Give an IANA name, like Asia/Shanghai.")


def event_time(at: object, now: datetime) -> float:
    """In seconds since 1970. A datetime with no zone is in that of `now`."""
    if isinstance(at, datetime):
        # In one zone Python subtracts wall-clock times, which is wrong across a change to summer time.
        ahead = (at if at.tzinfo else at.replace(tzinfo=now.tzinfo)) - datetime.fromisoformat(now.isoformat())
    elif isinstance(at, timedelta):
        ahead = at
    else:
        raise InvalidInput(f"at is {one_line(repr(at), 60)}. Give a datetime, or a timedelta for that long from now.")
    if ahead < -_CLOCK_SKEW:
        raise InvalidInput(f"The time {at} is in the past: it is now {now:%Y-%m-%d %H:%M %Z}. Give a later one.")
    if ahead > LONGEST_WAIT:
        raise InvalidInput(f"The time {at} is over {MAX_YEARS_AHEAD} years ahead. Check its year and its unit.")
    return now.timestamp() + ahead.total_seconds()
