"""Reports with invented figures, for tests. No card measured them."""

import base64
import hashlib
import json
import math
from pathlib import Path

import rfc8785

from accelscope.model.absent import Absent, Reason
from accelscope.reports.format import PRECISIONS
from accelscope.reports.keys import load_private_key
from accelscope.reports.signatures import Signer
from accelscope.reports.writer import RunWriter

DATA = Path(__file__).parent.parent / "data" / "reports"
KEY, PUBLIC = DATA / "test-key.pem", DATA / "test-key.pem.pub"
FIRST, SECOND = "0000:3b:00.0", "0000:5e:00.0"
GIB = 1 << 30
NO_SENSOR = Absent(Reason.UNSUPPORTED, "there is no such sensor")
_TOPS = {"Fp32": 50.0, "Tf32": 360.0, "Fp16": 690.0, "Bf16": 700.0, "Fp8E4M3": 1300.0}


def card(address=FIRST, tops=None, uuid=None, name="Invented test card", evidence=None, **figures):
    """A capability and its evidence. `figures` replaces members of the vector by their names."""
    tops = _TOPS if tops is None else tops
    untried = Absent(Reason.UNSUPPORTED, "the engine has no such product")
    capability = {
        "identity": {
            "bus_address": address,
            "pci_ids": "ffff:0001:0001",
            "vbios_hash": bytes(range(32)),
            "serial": None,
        },
        "environment": {
            "driver_version": "1.0",
            "probe_version": "1",
            "ambient_c": 21.3,
            "duration_s": 180.0,
        },
        "throughput": [
            {"precision": each, "tops": tops.get(each, untried), "matrix_engine": each != "Fp32"}
            for each in PRECISIONS
        ],
        "memory": {
            "physical_bytes": 80 * GIB,
            "usable_bytes": 77 * GIB,
            "bandwidth_read_bps": 3.1e12,
            "bandwidth_write_bps": 2.9e12,
            "errors_observed": 0,
        },
        "interconnect": {"host_bps": 5.2e10, "peers": []},
        "launch": {"null_launch_ns": 8200.0, "memcpy_1mib_ns": 31000.0},
        "thermal": {"time_to_throttle_s": 42, "throttled_ratio": 0.9, "sustained_power_w": 650.0},
    }
    for key, value in figures.items():
        next(part for part in capability.values() if key in part)[key] = value
    rates = {each: rate for each, rate in tops.items() if not isinstance(rate, Absent)}
    return capability, _evidence(rates, name, uuid) | (evidence or {})


def _evidence(rates, name, uuid):
    load = "Bf16" if "Bf16" in rates else next(iter(rates), "Fp32")

    def sample(second):
        lost = 0.1 * (1 - math.exp(-max(second - 42, 0) / 10))
        return {
            "t_s": second,
            "tops": rates.get(load, 1) / 0.9 * (1 - lost),
            "temperature_c": 86 - 50 * math.exp(-second / 16),
            "power_w": 700 - 500 * lost,
            "clock_mhz": round(1980 * (1 - lost)),
        }

    def product(precision, rate):
        curve = [{"t_s": t, "tops": rate * (1 + math.sin(t + rate) / 200)} for t in range(1, 11)]
        return {"precision": precision, "burst_tops": rate / 0.9, "curve": curve}

    return {
        "device": {"name": name, "manufacturer": "invented", "uuid": uuid},
        "engine": {"name": "none", "versions": {"samples": "1"}},
        "warnings": ["These figures were invented for tests. No card measured them."],
        "spreads": {f"throughput.{precision}": 0.01 for precision in rates},
        "throughput": [product(precision, rate) for precision, rate in rates.items()],
        "thermal": {"precision": load, "steady": True, "curve": [*map(sample, range(0, 121, 3))]},
    }


def box(addresses=(FIRST,), hostname="gpu-7", probed_at="2026-01-31T12:00:00Z", ambient_c=21.3):
    return {
        "probed_at": probed_at,
        "host": {"hostname": hostname, "cpu_model": "Invented test CPU", "dmi_string": None},
        "present_devices": list(addresses),
        "driver_versions": [{"bus_address": each, "driver_version": "1.0"} for each in addresses],
        "ambient_c": ambient_c,
        "probe_suite_version": "1",
    }


def write_run(folder, key_file=KEY, cards=None, chosen=None, **of_box):
    """Returns the cards' paths. With no key file, the run is unsigned."""
    cards = cards or [card()]
    addresses = dict.fromkeys(capability["identity"]["bus_address"] for capability, _ in cards)
    signer = key_file and Signer(key_file, "test key")
    evidence = {"evidence": {"chosen_devices": chosen}} if chosen else {}
    with RunWriter(folder, box(**{"addresses": addresses, **of_box}) | evidence, signer) as run:
        return [run.add(*each) for each in cards]


def load(path):
    return json.loads(Path(path).read_bytes())


def sign_as_is(path, payload, key_file=KEY):
    """As another writer of the format might: indented, and with nothing added."""
    key = load_private_key(key_file)
    signature = {
        "alg": "ed25519",
        "tenant_identity": "test key",
        "tenant_pubkey": base64.b64encode(key.public_key().public_bytes_raw()).decode(),
        "sig": base64.b64encode(key.sign(rfc8785.dumps(payload))).decode(),
    }
    Path(path).write_text(json.dumps({"payload": payload, "signature": signature}, indent=2) + "\n")


def strip_evidence(folder):
    """Rewrites a run as a writer that knows nothing of `evidence` would have written it."""
    link = None
    for path in sorted(Path(folder).glob("*.json")):
        payload = load(path)["payload"]
        del payload["evidence"]
        if link:
            payload["box_report"] = link
        link = link or hashlib.sha256(rfc8785.dumps(payload)).hexdigest().upper()
        sign_as_is(path, payload)


def edit(path, change):
    """Changes the payload, and leaves the signature as it was."""
    envelope = load(path)
    change(envelope["payload"])
    Path(path).write_text(json.dumps(envelope))


def words(text):
    """Output without its line breaks and padding."""
    return " ".join(text.split())
