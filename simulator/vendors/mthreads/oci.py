"""The OCI runtime `mthreads`: it edits a container's config.json, and hands over to a real one.

This file is copied into the machine's bin/, with MACHINE filled in.
"""

import json
import os
import sys

MACHINE = {}
# What the real runtime tells sgpu_km, and driver.py reads from the container.
RECORD = "/dev/.sgpu_km"


def bundle_of(words):
    for position, word in enumerate(words):
        if word in ("-b", "--bundle"):
            return words[position + 1]
        if word.startswith("--bundle="):
            return word.partition("=")[2]
    return "."


def inject(bundle):
    with open(path := os.path.join(bundle, "config.json")) as file:
        config = json.load(file)
    env = dict(each.split("=", 1) for each in config["process"].get("env", ()) if "=" in each)
    if not (wanted := env.get("MTHREADS_VISIBLE_DEVICES")):
        return
    cards = MACHINE["cards"]
    names = list(cards) if wanted == "all" else wanted.split(",")
    if unknown := [name for name in names if name not in cards]:
        sys.exit(f"mthreads: unknown device {unknown[0]}")
    linux = config.setdefault("linux", {})
    present = {device["path"] for device in linux.setdefault("devices", [])}
    for node, major, minor in (each for name in names for each in cards[name]):
        if node not in present:
            numbers = {"type": "c", "major": major, "minor": minor}
            linux["devices"].append({"path": node, "fileMode": 0o666, **numbers})
            rules = linux.setdefault("resources", {}).setdefault("devices", [])
            rules.append({"allow": True, "access": "rw", **numbers})
    record = {key: value for key, value in env.items() if key.startswith("MTHREADS_QOS_")}
    with open(kept := os.path.abspath(os.path.join(bundle, "sgpu_km.json")), "w") as file:
        json.dump(record, file)
    mounts = config.setdefault("mounts", [])
    present = {mount["destination"] for mount in mounts}
    for target, source in {**MACHINE["mounts"], RECORD: kept}.items():
        if target not in present:
            bind = {"type": "bind", "options": ["bind", "ro"]}
            mounts.append({"source": source, "destination": target, **bind})
    with open(path, "w") as file:
        json.dump(config, file)


def main(words):
    if not MACHINE["runtime"]:
        sys.exit("mthreads: neither crun nor runc is installed")
    if {"create", "run"} & set(words) and "--help" not in words:
        inject(bundle_of(words))
    os.execv(MACHINE["runtime"], [MACHINE["runtime"], *words])


if __name__ == "__main__":
    main(sys.argv[1:])
