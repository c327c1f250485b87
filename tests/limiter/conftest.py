"""Runs programs under the real limiter, over the simulated drivers."""

import contextlib
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from accelscope.model.units import MIB
from accelscope.vendors.common import limiter
from limiter import build
from simulator import Machine
from support import ROOT, cards, environment, need

HERE = Path(__file__).parent


class Client:
    """A running client.py. Calling it evaluates an expression there."""

    def __init__(self, process):
        self.process = process

    def __call__(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def errors(self):
        """Ends the program, and returns what it wrote to stderr."""
        return self.process.communicate()[1]

    def kill(self):
        self.process.kill()
        self.process.wait()


class Node:
    """A machine with two cards of one vendor, in the order of their ordinals."""

    def __init__(self, vendor, machine):
        self.machine = machine
        self.api = "hip" if vendor == "amd" else "cuda"
        self.cards = cards(machine)[:: -1 if vendor == "amd" else 1]


class Capped:
    """A caps folder on the first card: 1,000 MiB, of which a context takes 100."""

    def __init__(self, node, folder, stack, sanitized, *, mib=1000, cores=None, caps=None):
        self.node, self.folder, self._stack = node, folder, stack
        card = node.cards[0]
        cap = limiter.Cap(card["id"], card["busAddress"], mib and mib * MIB, cores, 100 * MIB)
        self.library = limiter.write_folder(str(folder), caps or [cap])
        self.env = environment(node.machine) | {"LD_PRELOAD": self.library}
        if sanitized:
            runtime, content = sanitized
            os.unlink(self.library)
            Path(self.library).write_bytes(content)
            self.env["LD_PRELOAD"] = f"{runtime}:{self.library}"
            self.env["ASAN_OPTIONS"] = "detect_leaks=0"  # Python does not free at its exit.

    def client(self, route="dlsym", *, starts=True, env=None, under=()):
        command = [*under, sys.executable, "-S", HERE / "client.py", self.node.api, route]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(command, env=env or self.env, text=True, **pipes)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        client = Client(process)
        if starts:
            assert client("start() or info()") != "error 2"
        return client

    def account(self):
        return limiter.read_account(str(self.folder))[0]

    def used(self):
        return self.account().used_bytes / MIB

    def on_card(self):
        """What the driver says that all processes hold, in MiB."""
        return sum(use.memory_bytes for use in self.node.machine.uses()) / MIB


@pytest.fixture(scope="module")
def node_of():
    """Shares live machines within a module, and no longer.

    A live machine has a thread that opens files 50 times a second, which would disturb every later
    test of this process that looks at its descriptors or threads.
    """
    with contextlib.ExitStack() as machines:

        @functools.cache
        def make(vendor):
            scenario = {"live": True, vendor: {"cards": [{}, {}]}}
            return Node(vendor, machines.enter_context(Machine(scenario)))

        yield make


@pytest.fixture(scope="session")
def sanitized_build(tmp_path_factory):
    """Compiles the limiter with gcc's sanitizers. Returns their runtime and the library."""

    @functools.cache
    def make(sanitizers):
        need("gcc")
        target = tmp_path_factory.mktemp("sanitized") / limiter.LIBRARY
        flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g1", "-Werror"]
        build.compile_library(["gcc", *flags], target)
        name = f"-print-file-name=lib{sanitizers[0]}san.so"
        return subprocess.check_output(["gcc", name], text=True).strip(), target.read_bytes()

    return make


@pytest.fixture
def capped(node_of, sanitized_build, tmp_path):
    """Makes a caps folder. With ACCELSCOPE_TEST_SANITIZE set, its library has ASan and UBSan."""
    with contextlib.ExitStack() as stack:

        def make(vendor="nvidia", sanitizers=None, **options):
            if not sanitizers and os.environ.get("ACCELSCOPE_TEST_SANITIZE"):
                sanitizers = "address,undefined"
            folder = tmp_path / f"caps-{os.urandom(4).hex()}"
            sanitized = sanitizers and sanitized_build(sanitizers)
            return Capped(node_of(vendor), folder, stack, sanitized, **options)

        yield make


@pytest.fixture
def compiled(tmp_path):
    """Compiles a C file of this folder, against a machine's driver if one is given."""

    def make(name, *flags, machine=None, compiler="gcc"):
        need(compiler)
        target = tmp_path / f"{name}-{os.urandom(4).hex()}"
        driver = [f"-L{machine.env['LD_LIBRARY_PATH']}", "-l:libcuda.so.1"] if machine else []
        source = ["-iquote", build.SOURCE, "-D_GNU_SOURCE", "-O1", HERE / f"{name}.c"]
        subprocess.run([compiler, *source, *flags, *driver, "-o", target], check=True)
        return target

    return make


@pytest.fixture(scope="session")
def nvidia_packages():
    """NVIDIA's wheels. They are kept apart, since PyTorch requires other versions of them."""
    if not (ROOT / ".cache/cuda").is_dir():
        pytest.skip("needs NVIDIA's wheels; run .ci/limiter-inputs")
    return ROOT / ".cache/cuda"


@pytest.fixture(scope="session")
def nvidia_folder(nvidia_packages):
    """The headers and the runtime library."""
    return nvidia_packages / "nvidia/cu13"
