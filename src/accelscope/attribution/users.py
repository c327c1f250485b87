"""Looks up a uid's user name and home folder on the host, and whether a user name exists."""

from __future__ import annotations

import pwd

from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.tuples import NamedTuple


class Account(NamedTuple):
    """A user's name and home folder."""

    name: str
    home: str


def account(host: Host, uid: int) -> Account | None:
    """Looks up a uid.

    Under a host root this reads the host's /etc/passwd, since the container's own user database
    would give wrong names.
    """
    if host.root:
        for fields in _passwd_rows(host):
            if fields[2] == str(uid):
                return Account(fields[0], fields[5])
        if uid != 0:
            return None
    try:
        entry = pwd.getpwuid(uid)
    except (KeyError, OverflowError):
        return None
    return Account(entry.pw_name, entry.pw_dir)


def has_account(host: Host, name: str) -> bool:
    if host.root:
        return name == "root" or any(fields[0] == name for fields in _passwd_rows(host))
    try:
        pwd.getpwnam(name)
    except (KeyError, ValueError):
        return False
    return True


def _passwd_rows(host: Host) -> list[list[str]]:
    table = host.text("/etc/passwd")
    lines = () if isinstance(table, Absent) else table.split("\n")
    rows = (line.strip().split(":") for line in lines)
    return [fields for fields in rows if len(fields) >= 6 and fields[0]]
