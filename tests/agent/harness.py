"""A running agent, as its clients see it."""

import contextlib
import http.client
import json
import queue
import re
import subprocess
import threading

from prometheus_client.parser import text_string_to_metric_families

from support import PATIENCE, command_line, environment, eventually, need, valid

CARD, WORKLOAD = "accelscope_accelerator_", "accelscope_workload_"


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [s for f in text_string_to_metric_families(text) for s in f.samples]

    def find(self, name, /, **labels):
        return [
            sample
            for sample in self.samples
            if sample.name == name and all(sample.labels.get(k) == v for k, v in labels.items())
        ]

    def value(self, name, /, **labels):
        """None if there is no such series."""
        found = self.find(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def by(self, label, name, /, **labels):
        found = self.find(name, **labels)
        values = {sample.labels.get(label): sample.value for sample in found}
        assert len(values) == len(found), found
        return values

    def capability(self, index):
        found = self.find(f"{CARD}process_capability", index=str(index))
        assert all(sample.value == (sample.labels["reason"] == "") for sample in found)
        return {sample.labels["entry_point"]: sample.labels["reason"] for sample in found}


class Agent:
    def __init__(self, process, tls, token):
        self.process, self._tls = process, tls
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.log, first = [], queue.Queue()
        self._reader = threading.Thread(target=self._read_log, args=(first,))
        self._reader.start()
        found = re.search(r"listening on .*:(\d+)$", first.get(timeout=PATIENCE))
        assert found, self.log
        self.port = int(found[1])

    def _read_log(self, first):
        for line in self.process.stderr:
            self.log.append(line.strip().removeprefix("accelscope: "))
            first.put(self.log[-1])
        first.put("")

    def logged(self, text):
        return [line for line in self.log if text in line]

    def connect(self):
        if self._tls:
            return http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=PATIENCE, context=self._tls
            )
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def get(self, path, headers=None, method="GET"):
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, headers=self._headers if headers is None else headers)
            response = connection.getresponse()
            response.body = response.read()
        return response

    def json(self, path):
        response = self.get(path)
        return json.loads(response.body) if response.status == 200 else None

    def scrape(self, condition=lambda scrape: scrape.value("accelscope_agent_ready")):
        """The first scrape that meets the condition."""

        def attempt():
            response = self.get("/metrics")
            assert response.status == 200
            return condition(scrape := Scrape(response.body.decode())) and scrape

        return eventually(attempt)

    def snapshot(self, condition=lambda snapshot: True):
        def attempt():
            snapshot = self.json("/monitor/snapshot")
            return snapshot and all_read(snapshot) and condition(snapshot) and snapshot

        return valid(eventually(attempt))

    def share(self, pod, condition=lambda share: share["temperatureCelsius"]):
        def attempt():
            instance = self.json(f"/instances/{pod}/metrics")
            return instance and condition(share := instance["accelerators"][0]) and share

        return eventually(attempt)

    def wait_for_readings(self, count):
        goal = self.scrape().value("accelscope_snapshots_total") + count
        self.scrape(lambda scrape: scrape.value("accelscope_snapshots_total") >= goal)

    def end(self):
        """Its exit status, once it has ended and its whole log is here."""
        status = self.process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        return status


def all_read(snapshot):
    return all(card["temperatureCelsius"] is not None for card in snapshot["accelerators"])


def has_cards(count):
    return lambda scrape: len(scrape.find(f"{CARD}temperature_celsius")) == count


@contextlib.contextmanager
def serving(machine, *arguments, tls=None, token=None, prefix=(), setup=None):
    flags = ["--listen", "127.0.0.1:0", "--interval", "0.3", *map(str, arguments)]
    command = [*prefix, *command_line(["serve", *flags], setup)]
    env = environment(machine) | {"PYTHONWARNINGS": "error"}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            agent = Agent(process, tls, token)
            yield agent
            process.terminate()
            agent.end()
        finally:
            process.kill()
    assert not agent.logged("Traceback") + agent.logged("internal error"), agent.log


def one_card(*processes, **keys):
    return {"nvidia": {"cards": [{"processes": list(processes), **keys}]}}


def refusing(symbol, code):
    return {"symbol": symbol, "action": "return", "code": code}


def certificate(folder):
    """A certificate for 127.0.0.1, and its key."""
    need("openssl")
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"
