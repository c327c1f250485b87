"""Times as text. Writing one spares a short command the import of datetime."""

import time


def utc_text(epoch_seconds: float) -> str:
    seconds, milliseconds = divmod(int(epoch_seconds * 1000), 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{milliseconds:03}Z"


def epoch_seconds(text: str) -> float | None:
    """None for text that `utc_text` did not write."""
    from datetime import datetime

    try:
        return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError):
        return None
