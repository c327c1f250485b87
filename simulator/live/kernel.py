"""The threads that serve a live machine: one that looks out, and one for each caller."""

from __future__ import annotations

import os
import secrets
import select
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

from simulator import statefile, vendors
from simulator.live import pids
from simulator.live.books import Seat, Use
from simulator.live.calls import Calls, settle
from simulator.live.clients import Client, Gone, Lookout
from simulator.live.devices import hold_nodes, seats_for
from simulator.live.driver import Answer, Driver
from simulator.live.knobs import Knobs
from simulator.scenario import load, rows, sections
from simulator.schema import Json, ScenarioError

_TICK_MILLISECONDS = 20
_TICKS_BETWEEN_SWEEPS = 25
_RUNTIME_VERBS = {name for name in vars(Calls) if not name.startswith("_")}


class Kernel:
    def __init__(self, root: Path, publish: Callable[[Json], None]) -> None:
        """`publish` rewrites the machine's files for a scenario."""
        self.name = secrets.token_hex(3)
        self.lock = threading.RLock()
        self.drivers: dict[str, Driver] = {}
        # Each vendor's section as last published, and what its state has besides.
        self.published: dict[str, tuple[Json, Json]] = {}
        self._root, self._publish = root, publish
        self._scenario: Json = {}
        self._processes: dict[tuple[int, str], Calls] = {}
        self._monitors: dict[Client, list[Seat]] = {}
        self._shown: object = None
        self._version = 0
        self._links = pids.Links(root)
        self._knobs = Knobs(root)
        self._closing, self._close = os.pipe()
        self._threads: list[threading.Thread] = []

    def become(self, scenario: Json) -> None:
        """The caller holds the lock. A scenario that is refused changes nothing."""
        earlier, drivers = self._scenario, self.drivers
        try:
            self._take(scenario)
        except ScenarioError:
            if earlier:
                self.drivers = drivers
                self._take(earlier)
            raise
        self._links.refresh(row.process["pid"] for row in rows(scenario))
        if not self._threads:
            self._spawn(self._watch, Lookout(self.name, self._closing))

    def _take(self, scenario: Json) -> None:
        self._scenario = scenario
        self.drivers = {
            name: self.drivers.get(name) or vendors.driver(name)() for name, _ in sections(scenario)
        }
        for name, driver in self.drivers.items():
            driver.section = scenario[name]
            driver.seats = [seat for seat in driver.seats if seat.card < len(driver.cards)]
        self._shown = None
        self._sync()

    def _view(self) -> Json:
        """The scenario, with the live processes as rows and with what the drivers keep."""
        scenario = load(self._scenario)
        for name, driver in self.drivers.items():
            for index, card in enumerate(scenario[name]["cards"]):
                card["processes"] += [_row(driver, seat) for seat in driver.users(index)]
        scenario = load(scenario)
        for name, driver in self.drivers.items():
            for index, card in enumerate(scenario[name]["cards"]):
                card |= driver.figures(index)
        return scenario

    def uses(self) -> list[Use]:
        with self.lock:
            self.catch_up()
            return [
                Use(name, index, seat.client.pid, seat.held, seat.busy_percent, _limit(seat))
                for name, driver in self.drivers.items()
                for index in range(len(driver.cards))
                for seat in driver.users(index)
            ]

    def catch_up(self) -> None:
        """Takes in the exits and the writes that have happened by now."""
        for calls in list(self._processes.values()):
            if calls.seats and calls.seats[0].client.has_ended():
                self._forget(calls.seats[0].client)
        written = self._knobs.serve(self.drivers.values())
        if written or self._processes or self._shown is None:
            self._sync()
        self._knobs.restore(written, self.drivers.values())

    def close(self) -> None:
        os.close(self._close)
        for thread in self._threads:  # The first one adds the others, and is the first to end.
            thread.join()
        os.close(self._closing)

    def _spawn(self, target: Callable[..., None], argument: object) -> None:
        thread = threading.Thread(target=target, args=(argument,), daemon=True)
        self._threads.append(thread)
        thread.start()

    def _watch(self, lookout: Lookout) -> None:
        closing, ticks = select.poll(), 0
        closing.register(self._closing, select.POLLIN)
        while not closing.poll(_TICK_MILLISECONDS):
            ticks += 1
            born = lookout.births()
            callers = list(lookout.callers(born))
            with self.lock:
                if born or ticks % _TICKS_BETWEEN_SWEEPS == 0:
                    self._links.refresh()
                self.catch_up()
            for client in callers:
                self._spawn(self._serve, client)

    def _serve(self, client: Client) -> None:
        try:
            client.greet()
            while True:
                verb, *words = client.receive().split(" ")
                client.answer(*self._answer(client, verb, words))
        except (Gone, ProcessLookupError, FileNotFoundError):
            pass
        except Exception:
            if not client.has_ended():
                traceback.print_exc()
        finally:
            with self.lock:
                self._forget(client)
                client.close()

    def _answer(self, client: Client, verb: str, words: list[str]) -> Answer:
        if (driver := self.drivers.get(client.vendor)) is None:
            raise Gone
        if verb == "state":
            return self._state(client, driver, int(words[0]))
        if verb == "tool":
            seats = seats_for(client, driver) if client.container() else []
            return (1,) if (text := driver.tool(seats)) is None else (0, text.encode())
        process = (client.pid, client.vendor)
        if verb == "start" and process not in self._processes:
            # Not under the lock: this waits for the process, which may be stopped.
            if not (seats := seats_for(client, driver)):
                return Calls(driver, []).start()
            hold_nodes(seats, driver, self._root)
            with self.lock:
                self._processes[process] = Calls(driver, seats)
                driver.seats += seats
        with self.lock:
            self.catch_up()
            if verb in _RUNTIME_VERBS:
                if process not in self._processes:
                    raise Gone
                answer: Answer = getattr(self._processes[process], verb)(*map(int, words))
            else:
                answer = driver.manage(verb, words)
            self._sync()
            return answer

    def _state(self, client: Client, driver: Driver, known: int) -> Answer:
        """For a library with no state file beside it."""
        with self.lock:
            version, (section, common) = self._version, self.published[client.vendor]
        if known == version:
            return (version,)
        if any(client.soname == library.soname for library in driver.runtimes):
            return version, statefile.encode(common)
        if client.container() and driver.preloads:
            if client not in self._monitors:
                self._monitors[client] = seats_for(client, driver)
            section = _seen_inside(section, self._monitors[client])
        return version, statefile.encode(vendors.find(client.vendor).state(section) | common)

    def _forget(self, client: Client) -> None:
        self._monitors.pop(client, None)
        calls = self._processes.get((client.pid, client.vendor))
        if calls and calls.seats[0].client is client:
            del self._processes[client.pid, client.vendor]
            calls.driver.seats = [seat for seat in calls.driver.seats if seat not in calls.seats]
            self._shown = None

    def _sync(self) -> None:
        """Publishes, if anything that shows has changed."""
        shown = []
        for driver in self.drivers.values():
            settle(driver)
            shown.append([_row(driver, seat) for seat in driver.seats if seat.has_context])
            shown.append([driver.figures(index) for index in range(len(driver.cards))])
        if (shown := repr(shown)) != self._shown:
            self._publish(self._view())
            self._shown, self._version = shown, self._version + 1


def _limit(seat: Seat) -> int | None:
    return seat.slice.memory_bytes if seat.slice else None


def _row(driver: Driver, seat: Seat) -> Json:
    figures = {"memory_bytes": seat.held, "sm_percent": seat.busy_percent}
    names = {"name": seat.name, "command": [seat.name], "user": "0"}
    return {"pid": seat.client.pid, **figures, **names, **driver.row(seat)}


def _seen_inside(section: Json, seats: list[Seat]) -> Json:
    """A preloaded library may hook the monitoring library too, which then gives the cap."""
    cards = [
        section["cards"][seat.card] | {"memory_total_bytes": limit, "memory_reserved_bytes": 0}
        for seat in seats
        if (limit := _limit(seat)) and seat.slice and seat.slice.in_monitor
    ]
    return section | {"cards": cards} if cards else section
