"""Writes and reads times as text. Our own format needs no datetime, which is slow to import."""

import time

_DAYS_TO_1970 = 719_469  # From the last day of February of the year 0.


def utc_text(epoch_seconds: float) -> str:
    seconds, milliseconds = divmod(int(epoch_seconds * 1000), 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{milliseconds:03}Z"


def epoch_seconds(text: str) -> float | None:
    """None for text that `utc_text` did not write."""
    if (seconds := _parse_own_format(text)) is not None:
        return seconds
    from datetime import datetime

    try:
        return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError):
        return None


def _parse_own_format(text: str) -> float | None:
    try:
        year, month, day = int(text[:4]), int(text[5:7]), int(text[8:10])
        clock = 3600 * int(text[11:13]) + 60 * int(text[14:16]) + int(text[17:19])
        milliseconds = int(text[20:23])
    except ValueError:
        return None
    years, months = divmod(12 * year + month - 3, 12)  # From March, so that a leap day comes last.
    days = 365 * years + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5 + day
    seconds = 86_400 * (days - _DAYS_TO_1970) + clock
    # Writing it again rejects a 31st of June, and every other format.
    return (
        seconds + milliseconds / 1000
        if utc_text(seconds + (milliseconds + 0.5) / 1000) == text
        else None
    )
