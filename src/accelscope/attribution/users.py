"""From a uid to a name."""

from __future__ import annotations

import pwd
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.model.absent import Absent


class Account(NamedTuple):
    name: str
    home: str


def account(host: Host, uid: int) -> Account | None:
    """Under a host root, our own user database is a container's and would give wrong names."""
    if host.root:
        table = host.text("/etc/passwd")
        for line in () if isinstance(table, Absent) else table.split("\n"):
            fields = line.strip().split(":")
            if len(fields) >= 6 and fields[0] and fields[2] == str(uid):
                return Account(fields[0], fields[5])
        if uid != 0:
            return None
    try:
        entry = pwd.getpwuid(uid)
    except (KeyError, OverflowError):
        return None
    return Account(entry.pw_name, entry.pw_dir)
