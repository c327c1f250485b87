"""The probe: calls a vendor's compute runtime on command, and reports what the runtime answered.

It must run in any image, so it is one file that needs only the standard library of Python 3.6. Each
line of standard input is a command. Each answer is a line of JSON after the word accelscope-probe.

    hello | open ORDINAL | memory | allocate BYTES | free [KEEP] | workload SHELL_COMMAND
    compute SECONDS [WARM_UP_SECONDS [graph]] | libraries | surroundings NAME... | tool NAME...
    sleep SECONDS | child JSON
"""

import ctypes
import glob
import importlib
import importlib.util
import json
import os
import queue
import re
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from typing import Any, Callable, Dict, List, Optional  # noqa: UP035

# ruff: noqa: UP006, UP045
Answer = Dict[str, Any]
Commands = List[Callable[..., Answer]]
MARK = "accelscope-probe "
NOT_A_RATE = "the workload's last line is not one rate above 0: "
GRACE_SECONDS = 60  # For a command that is still running when the input has ended.
TEXT_LIMIT = 16384
MAX_DEPENDENCY_DEPTH = 16
# Each thread does 20,000 dependent multiply-adds, and stores the result so that they are kept.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 result)
{
    .reg .pred %more;
    .reg .u32 %left;
    .reg .f32 %value;
    .reg .u64 %address;
    mov.u32 %left, %tid.x;
    cvt.rn.f32.u32 %value, %left;
    mov.u32 %left, 20000;
again:
    fma.rn.f32 %value, %value, 0f3F7FFF00, 0f3F000000;
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra again;
    ld.param.u64 %address, [result];
    cvta.to.global.u64 %address, %address;
    st.global.f32 [%address], %value;
    ret;
}
"""
BLOCKS, THREADS, MATRIX_SIDE = 4096, 256, 4096
QUEUED_LAUNCHES = 3


class Refused(Exception):
    """A command failed. `kind` is missing (not installed), returned (an error code) or failed."""

    def __init__(self, kind: str, text: str, code: Optional[int] = None) -> None:
        super().__init__(text)
        self.answer = {"error": text, "kind": kind, "code": code}


class RuntimeDevice:
    """One card, used through the runtime library and the calls that `runtime` describes."""

    def __init__(self, runtime: Answer) -> None:
        self.runtime = runtime
        self.ordinal = 0
        self.pointers: List[int] = []
        self.values: Dict[str, Any] = {
            "NULL": None,
            "device": ctypes.c_int(),
            "context": ctypes.c_void_p(),
        }
        self.steps: Dict[str, Callable[[], None]] = {}
        self.library = ""
        self.is_open = False

    def open(self, ordinal: str = "0") -> Answer:
        self.library = self.load()
        self.ordinal = int(ordinal)
        for call in self.runtime["open"]:
            self.call(call, ordinal=ctypes.c_int(self.ordinal))
        self.is_open = True
        return {"library": self.library}

    def load(self) -> str:
        """Loads the first runtime library that works, and returns its name."""
        sonames = self.runtime["sonames"]
        patterns = [os.path.expandvars(folder) for folder in self.runtime["directories"]]
        folders = [found for pattern in patterns for found in sorted(glob.glob(pattern))]
        paths = [os.path.join(folder, name) for folder in folders for name in sonames]
        paths = [path for path in paths if os.path.exists(path)]
        errors = []
        for name in paths + sonames if self.runtime["directories_first"] else sonames + paths:
            try:
                load_with_dependencies(name, folders)
                return str(name)
            except OSError as error:
                errors.append((name, str(error)))
        # Prefer the error of a library that exists but fails to load over "not found".
        broken = [text for name, text in errors if not text.startswith(name + ": cannot open")]
        raise Refused("failed" if broken else "missing", (broken or [errors[0][1]])[0])

    def invoke(self, symbol: str, *arguments: Any) -> None:
        # Look in the global scope, as a linked program would: the library's handle skips a preload.
        function = getattr(ctypes.CDLL(None), symbol, None)
        if function is None:
            raise Refused("missing", symbol + " is not exported")
        code = function(*arguments)
        if code != 0:
            raise Refused("returned", f"{symbol} returned {code}", code)

    def call(self, call: str, **given: Any) -> None:
        """Makes a call that is written as `symbol(argument, &argument)`."""
        values = dict(self.values, **given)
        symbol, *words = re.findall(r"&?\w+", call)
        arguments = [
            ctypes.byref(values[word[1:]])
            if word[0] == "&"
            else int(word)
            if word.isdigit()
            else values[word]
            for word in words
        ]
        self.invoke(symbol, *arguments)

    def require_open(self) -> None:
        if not self.is_open:
            raise Refused("failed", "no card is open")

    def memory(self) -> Answer:
        self.require_open()
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call(self.runtime["memory"], free=free, total=total)
        if total.value == 0:
            raise Refused("failed", "the runtime gave a total of 0 bytes")
        return {"freeBytes": free.value, "totalBytes": total.value}

    def allocate(self, size: str) -> Answer:
        self.require_open()
        pointer = ctypes.c_uint64()
        self.call(self.runtime["allocate"], pointer=pointer, bytes=ctypes.c_size_t(int(size)))
        if pointer.value == 0:
            raise Refused("failed", "the runtime claimed success and gave a null pointer")
        self.pointers.append(pointer.value)
        return {"allocatedBytes": int(size)}

    def free(self, keep: str = "0") -> Answer:
        while len(self.pointers) > int(keep):
            self.call(self.runtime["free"], pointer=ctypes.c_uint64(self.pointers.pop()))
        return {}

    def compute(self, seconds: str, warm_up_seconds: str = "0", by: str = "kernel") -> Answer:
        """Measures a rate. `by` is `graph` to launch the PTX kernel through a graph."""
        self.require_open()
        if by != "kernel" and (by != "graph" or not self.runtime["runs_ptx"]):
            raise Refused("missing", f"this card cannot compute by {by!r}")
        if by not in self.steps:
            self.steps[by] = self.ptx(by) if self.runtime["runs_ptx"] else self.torch()
        step = self.steps[by]
        repeat(step, float(warm_up_seconds))
        if self.runtime["runs_ptx"]:
            return {"engine": "ptx", "rate": self.rate_by_events(step, float(seconds))}
        began = time.monotonic()
        steps = repeat(step, float(seconds))
        return {"engine": "torch", "rate": steps / (time.monotonic() - began)}

    def made(self, symbol: str, *arguments: Any) -> ctypes.c_void_p:
        """Makes a call whose first argument receives a handle, and returns that."""
        handle = ctypes.c_void_p()
        self.invoke(symbol, ctypes.byref(handle), *arguments)
        return handle

    def rate_by_events(self, step: Callable[[], None], seconds: float) -> float:
        """Measures steps per second by the card's clock.

        One pair of events spans all launches, because a limit acts in the gaps between them.
        """
        start, end = self.made("cuEventCreate", 0), self.made("cuEventCreate", 0)
        milliseconds = ctypes.c_float()
        self.invoke("cuEventRecord", start, None)
        steps = repeat(step, seconds)
        self.invoke("cuEventRecord", end, None)
        self.invoke("cuCtxSynchronize")
        self.invoke("cuEventElapsedTime", ctypes.byref(milliseconds), start, end)
        for event in (start, end):
            self.invoke("cuEventDestroy_v2", event)
        if not milliseconds.value > 0:
            raise Refused("failed", f"the card's clock gave {milliseconds.value} ms for a kernel")
        return steps * 1000 / milliseconds.value

    def ptx(self, by: str) -> Callable[[], None]:
        """Loads the PTX kernel, and returns a function that launches it once.

        That function waits only for an earlier launch, so a busy host does not idle the card.
        """
        kernel = self.made("cuModuleGetFunction", self.made("cuModuleLoadData", PTX), b"spin")
        result = ctypes.c_uint64()
        self.call(self.runtime["allocate"], pointer=result, bytes=ctypes.c_size_t(4))
        events = [self.made("cuEventCreate", 0) for _ in range(QUEUED_LAUNCHES)]

        def launch(stream: Optional[ctypes.c_void_p] = None) -> None:
            parameters = (ctypes.c_void_p * 1)(ctypes.addressof(result))
            shape = (BLOCKS, 1, 1, THREADS, 1, 1)
            self.invoke("cuLaunchKernel", kernel, *shape, 0, stream, parameters, None)

        graph = self.captured(launch) if by == "graph" else None

        def step() -> None:
            if graph:
                self.invoke("cuGraphLaunch", graph, None)
            else:
                launch()
            events.append(events.pop(0))
            self.invoke("cuEventRecord", events[-1], None)
            self.invoke("cuEventSynchronize", events[0])

        return step

    def captured(self, launch: Callable[[ctypes.c_void_p], None]) -> ctypes.c_void_p:
        """Returns an executable graph of what `launch` puts on a stream."""
        stream, graph = self.made("cuStreamCreate", 0), ctypes.c_void_p()
        self.invoke("cuStreamBeginCapture_v2", stream, 0)
        try:
            launch(stream)
        finally:
            self.invoke("cuStreamEndCapture", stream, ctypes.byref(graph))
        return self.made("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))

    def torch(self) -> Callable[[], None]:
        """Imports PyTorch, and returns a function that runs one matrix product on this card."""
        kind, plugin = self.runtime["torch_device"], self.runtime["torch_plugin"]
        for name in filter(None, ("torch", plugin)):
            spec = importlib.util.find_spec(name)
            if spec is None or spec.origin is None:
                raise Refused("missing", f"{sys.executable} has no module {name}")
            # Detect a CPU-only build without the import, which takes seconds.
            cuda_part = os.path.join(os.path.dirname(spec.origin), "lib", "libc10_[ch][ui]*")
            is_compiled = os.path.isdir(os.path.dirname(cuda_part))
            if not plugin and is_compiled and not glob.glob(cuda_part):
                raise Refused("missing", "this PyTorch is built for the CPU alone")
        torch = importlib.import_module("torch")
        if plugin:
            importlib.import_module(plugin)
        if not getattr(torch, kind).is_available():
            raise Refused("missing", f"this PyTorch finds no {kind} device")
        before = self.memory()["freeBytes"]
        matrix = torch.ones(MATRIX_SIDE, MATRIX_SIDE, device=f"{kind}:{self.ordinal}")

        def step() -> None:
            (matrix @ matrix)[0, 0].item()

        step()
        if self.memory()["freeBytes"] == before:  # Six vendors call their device cuda.
            raise Refused("missing", "this PyTorch computes on another vendor's card")
        return step


def load_with_dependencies(name: str, folders: List[str], depth: int = 0) -> None:
    """Loads a library, looking for its missing dependencies in `folders`.

    An SDK expects its folders in LD_LIBRARY_PATH, which sudo drops.
    """
    tried = set()
    while True:
        try:
            ctypes.CDLL(name, mode=os.RTLD_GLOBAL)
            return
        except OSError as error:
            needed = str(error).partition(": cannot open")[0]
            paths = (os.path.join(folder, needed) for folder in folders)
            path = next(filter(os.path.exists, paths), None)
            if path is None or needed == name or needed in tried or depth > MAX_DEPENDENCY_DEPTH:
                raise
        tried.add(needed)
        load_with_dependencies(path, folders, depth + 1)


def repeat(step: Callable[[], None], seconds: float) -> int:
    """Runs `step` for `seconds`, at least once, and returns how often it ran."""
    began, steps = time.monotonic(), 0
    while steps == 0 or time.monotonic() - began < seconds:
        step()
        steps += 1
    return steps


def output_of(command: List[str]) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace"
    )


def workload(command: str) -> Answer:
    """Runs a shell command, and reads a rate from the last line of its output."""
    done = output_of(["/bin/sh", "-c", command])
    if done.returncode != 0:
        raise Refused("failed", f"the workload ended with status {done.returncode}")
    last = (done.stdout.strip().splitlines() or [""])[-1]
    numbers = re.findall(r"(?<![\w.])-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", last)
    if len(numbers) != 1 or not 0 < float(numbers[0]) < float("inf"):
        raise Refused("failed", NOT_A_RATE + repr(last[:200]))
    return {"engine": "workload", "rate": float(numbers[0])}


def child(request: str) -> Answer:
    """Runs this Python with `arguments` and `input`, and without the variables in `without`."""
    asked = json.loads(request)
    done = subprocess.run(
        [sys.executable, *asked["arguments"]],
        env={name: value for name, value in os.environ.items() if name not in asked["without"]},
        input=asked["input"],
        stdout=subprocess.PIPE,
        errors="replace",
    )
    return {"status": done.returncode, "output": done.stdout[-TEXT_LIMIT:]}


def tool(*names: str) -> Answer:
    """Runs the first of these programs that is on PATH, and returns its output."""
    for path in filter(None, map(shutil.which, names)):
        done = output_of([path])
        return {"tool": path, "status": done.returncode, "output": done.stdout[:TEXT_LIMIT]}
    raise Refused("missing", names[0] + " was not found")


def libraries() -> Answer:
    """Lists the executable files that this process has mapped."""
    with open("/proc/self/maps", errors="replace") as maps:
        rows = [line.rstrip("\n").split(None, 5) for line in maps]
    return {"libraries": sorted({row[5] for row in rows if len(row) == 6 and "x" in row[1]})}


def mount_id(path: str) -> str:
    """Returns the id of the mount that holds `path`. Mountinfo also lists covered mounts."""
    descriptor = os.open(path, os.O_PATH)
    try:
        with open(f"/proc/self/fdinfo/{descriptor}") as info:
            return "".join(re.findall(r"mnt_id:\s*(\d+)", info.read()))
    finally:
        os.close(descriptor)


def surroundings(*paths: str) -> Answer:
    """Reports which paths exist, with their device numbers, and which are mount points.

    A word without a / names a variable, whose value is reported.
    """
    variables = {name: os.environ.get(name) for name in paths if "/" not in name}
    paths = tuple(path for path in paths if "/" in path)
    numbers = {path: os.stat(path).st_rdev for path in paths if os.path.exists(path)}
    with open("/proc/self/mountinfo", errors="replace") as table:
        points = {line.split()[0]: line.split()[4] for line in table}
    mounted = [path for path in numbers if points.get(mount_id(path)) == os.path.realpath(path)]
    return {"devices": numbers, "mounted": mounted, "variables": variables}


def hello() -> Answer:
    return {"pid": os.getpid(), "python": sys.version.split()[0]}


def sleep(seconds: str) -> Answer:
    time.sleep(float(seconds))
    return {}


def answer_to(verbs: Commands, line: str) -> Answer:
    """Runs one command, and returns its answer or its error."""
    verb, _, rest = line.strip().partition(" ")
    try:
        for each in verbs:
            if each.__name__ == verb:
                # A workload of several lines is given as a JSON string.
                whole = json.loads(rest) if re.match(r'"(\\.|[^"\\])*"$', rest) else rest
                return each(whole) if each in (workload, child) else each(*rest.split())
        raise Refused("failed", f"there is no command {verb!r}")
    except Refused as refusal:
        return refusal.answer
    except Exception as error:
        return Refused("failed", f"{type(error).__name__}: {error}").answer


def listen(lines: "queue.Queue[str]", answers: int) -> None:
    """Queues the commands, and ends the probe once the client is gone, even if a call is stuck."""
    for line in sys.stdin:
        if line.strip():
            lines.put(line)
    lines.put("")
    unread = select.poll()
    unread.register(answers, 0)
    waiting = None
    while waiting != lines.qsize():
        waiting = lines.qsize()
        if unread.poll(GRACE_SECONDS * 1000):
            break
    os._exit(1)


def main(runtime: Answer, more_commands: Callable[[RuntimeDevice], Commands]) -> None:
    answers = os.dup(1)
    os.dup2(2, 1)  # Drivers print too.
    for number in (signal.SIGINT, signal.SIGTERM):  # A container's first process has no default.
        signal.signal(number, lambda *_: os._exit(1))
    lines: queue.Queue[str] = queue.Queue()
    threading.Thread(target=listen, args=(lines, answers), daemon=True).start()
    card = RuntimeDevice(runtime)
    verbs: Commands = [hello, libraries, surroundings, sleep, tool, workload, child, card.open]
    verbs += [card.memory, card.allocate, card.free, card.compute, *more_commands(card)]
    for line in iter(lines.get, ""):
        with open(answers, "w", closefd=False) as stream:
            stream.write(MARK + json.dumps(answer_to(verbs, line)) + "\n")
    os._exit(0)
