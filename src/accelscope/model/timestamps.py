"""Times as text, without the import of datetime."""

import time


def utc_text(epoch_seconds: float) -> str:
    seconds, milliseconds = divmod(int(epoch_seconds * 1000), 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{milliseconds:03}Z"
