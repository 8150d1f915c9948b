"""The value of `--since`."""

import re
from datetime import UTC, datetime, timedelta

from kpssh.api.errors import KpsshError
from kpssh.api.values.duration import span

_EPOCH = datetime.fromtimestamp(0, UTC)


def start_of(text: str, now: datetime) -> datetime:
    """Takes an age, which may be in days, or a date or a time. One with no zone is in UTC."""
    try:
        if days := re.fullmatch(r"([0-9]{1,5})d(.*)", text):
            return max(_EPOCH, now - timedelta(days=int(days[1])) - span(days[2] or "0s"))
        if "-" not in text:
            return max(_EPOCH, now - span(text))
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise KpsshError(
            f"--since takes an age such as 12h or 30d, or a date such as {now:%Y-%m-%d}"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
