"""Code other than the command, run against a simulated machine in a process of its own."""

import json
import subprocess
import sys

from support import PATIENCE, environment

_DETECT = """
import ctypes, dataclasses, importlib, json, sys
vendor, soname = sys.argv[1:]
ctypes.CDLL(soname)  # If ours does not load, fail: the package would fall back on a real one.
module = importlib.import_module(f"gpustack_runtime.detector.{vendor}")
(detector,) = (v() for k, v in vars(module).items() if k.lower() == f"{vendor}detector")
print(json.dumps([dataclasses.asdict(device) for device in detector.detect_usage()]))
"""
_REOPEN = """
import importlib, json, os, sys
from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.reading import CardRequest, Round
vendor, key = sys.argv[1:]
monitor, seen = importlib.import_module(f"accelscope.vendors.{vendor}.driver"), []
for attempt in range(4):
    driver = monitor.open_driver(Host(os.environ["ACCELSCOPE_HOST_ROOT"]), {})
    if isinstance(driver, Absent):
        seen.append(driver.reason)
        continue
    request = CardRequest(key, Round(0, (key,), False, False), None, {}, lambda identity: None)
    seen.append(driver.read(request).figures["memory_used_bytes"])
    if attempt == 2:
        driver.close()
print(json.dumps(seen))
"""


def _printed(machine, script, *arguments, env=None):
    command = [sys.executable, "-c", script, *arguments]
    env = environment(machine) | (env or {})
    return json.loads(subprocess.check_output(command, env=env, timeout=PATIENCE))


def detected(machine, vendor, soname, env=None):
    """The devices that gpustack-runtime's detector finds."""
    switches = {"GPUSTACK_RUNTIME_DETECT_NO_PCI_CHECK": "1", "GPUSTACK_RUNTIME_DETECT": vendor}
    return _printed(machine, _DETECT, vendor, soname, env=switches | (env or {}))


def reopened(machine, vendor, key):
    """A card's used memory, or the refusal, after each of four opens. A close precedes the last."""
    return _printed(machine, _REOPEN, vendor, key)
