"""Runs preflight's slice checks on one card: creates slices, probes them, and releases them."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable

from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.plan import DRIVER, NONE, WEIGHT, Plan, SliceError
from accelscope.model.snapshot import Accelerator, label_of
from accelscope.preflight import limit_checks, read_checks, results, slice_checks
from accelscope.preflight.engines import ContainerEngine, ContainerError
from accelscope.preflight.family_checks import check_families
from accelscope.preflight.launch import running, slice_spec, spec_of
from accelscope.preflight.options import PreflightOptions
from accelscope.preflight.results import MEASURED, OK, SIMULATED, UNAVAILABLE, PreflightFinding
from accelscope.preflight.sizing import cap_of, largest_slice
from accelscope.preflight.slice_checks import check_loaded, entries_of
from accelscope.probe.client import Probe, ProbeError, ProbeRate, script
from accelscope.slicing import proofs
from accelscope.slicing.capacity import NoCapacity
from accelscope.slicing.ledger import Record
from accelscope.slicing.request import SliceRequest
from accelscope.slicing.slicer import Slicer
from accelscope.vendors.common.compute import runtime_of

FAILURES = (ProbeError, ContainerError, SliceError, OSError)
_READ_ATTEMPTS = 3


class CardRun:
    """The slice checks of one card.

    `findings` starts with the rows that are already decided, and `run` adds the others.
    """

    def __init__(
        self,
        options: PreflightOptions,
        engine: ContainerEngine,
        card: Accelerator,
        findings: dict[str, PreflightFinding],
    ) -> None:
        runtime = runtime_of(card.manufacturer)
        assert runtime is not None
        self._options, self._engine, self._card, self._runtime = options, engine, card, runtime
        self._findings = findings
        self._slicer = Slicer(
            options.paths, options.settings.timeout, command="accelscope preflight", log=options.log
        )
        self._containers = contextlib.ExitStack()
        self._slices: list[Record] = []
        self._probes: list[Probe] = []
        self._proof_key: proofs.ProofKey | None = None
        self._current_row = results.INJECTION  # The row that a failure would belong to.

    def run(self, request: SliceRequest, planned: Plan, whole: Plan) -> None:
        """Runs every check, and then releases the slices.

        `whole` is the plan for the whole card.
        """
        # Measure first: creating a slice can put the card in a mode in which it cannot be used
        # whole.
        baseline = self._baseline(planned, whole)
        with self._containers:
            try:
                self._observe(request, baseline)
            except NoCapacity:  # The capacity was taken after planning, which is not a failure.
                raise
            except FAILURES as error:
                depth = MEASURED if self._probes else SIMULATED
                self._findings.setdefault(
                    self._current_row, PreflightFinding(UNAVAILABLE, depth, str(error))
                )
                self._fill_remaining(UNAVAILABLE, f"not tried, since {self._current_row} failed")
        if self._probes:
            self._store_proof(self._slices[0])
        if self._slices:
            depth = MEASURED if self._probes else SIMULATED
            finding = slice_checks.check_reclaim(
                self._slicer, self._slices, depth, self._options.probe_timeout
            )
            self._findings[results.RECLAIM] = finding

    def _store_proof(self, record: Record) -> None:
        """Records each cap that was seen to hold, and withdraws the proof of each that failed."""
        measured = {}
        for cap, row in (("memory", results.QUOTA), ("cores", results.COMPUTE)):
            state, depth, *_ = self._findings[row]
            if state == UNAVAILABLE:
                measured[cap] = NONE
            elif (state, depth) == (OK, MEASURED):
                measured[cap] = getattr(record.plan.enforcement, cap)
        if self._findings[results.CO_TENANCY][:2] == (UNAVAILABLE, MEASURED):
            measured["memory"] = NONE
        if not measured:
            return
        try:
            if self._proof_key is None:
                raise ValueError("the driver's version or the preload library cannot be read")
            proofs.store(self._options.paths, self._proof_key, measured)
        except (OSError, ValueError) as error:
            self._options.log(f"what was measured on {label_of(self._card)} is not kept: {error}")

    def _observe(self, request: SliceRequest, baseline: ProbeRate | Exception | None) -> None:
        """Starts the first slice's container, and runs the checks in order."""
        host = Host(self._options.paths.host_root)
        before = entries_of(host, self._runtime)
        probe, record, evidence = self._start(request)
        libraries = proofs.libraries_of(self._options.paths, record)
        self._proof_key = proofs.key_of(self._card, libraries)
        self._check(
            results.INJECTION,
            slice_checks.check_injection,
            probe,
            self._slicer.edits(record),
            evidence,
        )
        self._current_row = results.LOADED
        try:
            probe.open()
            refusal = None
        except ProbeError as error:
            if error.is_fatal:
                raise
            refusal = error
        new = dict(entries_of(host, self._runtime).items() - before.items())
        self._check(
            results.LOADED, check_loaded, probe, self._runtime, record, refusal is None, new
        )
        if refusal and refusal.kind == "missing" and not self._runtime.comes_with_plan:
            fix = "give a --probe-image that has the vendor's SDK"
            self._fill_remaining(OK, f"not observed: {refusal}; {fix}")
            return
        self._current_row = results.QUOTA
        if refusal:
            raise refusal
        self._check(results.QUOTA, self._quota_for_all, probe, record)
        self._check(results.VISIBILITY, self._visibility, probe, record)
        self._check(results.CO_TENANCY, self._co_tenancy, probe, record)
        self._check(results.COMPUTE, self._compute, record.plan, baseline)

    def _check(
        self, capability: str, check: Callable[..., PreflightFinding], *arguments: object
    ) -> None:
        """Runs one row's check unless it is decided. A failure affects only that row.

        The exception is a failure that ended the first probe, which raises.
        """
        self._current_row = capability
        if capability in self._findings:
            return
        try:
            self._findings[capability] = check(*arguments)
        except NoCapacity as error:
            self._findings[capability] = PreflightFinding(OK, SIMULATED, f"not observed: {error}")
        except FAILURES as error:
            self._findings[capability] = PreflightFinding(UNAVAILABLE, MEASURED, str(error))
            self._probes[0].ask("hello")

    def _fill_remaining(self, state: str, why: str) -> None:
        for capability in results.SLICING:
            self._findings.setdefault(capability, PreflightFinding(state, SIMULATED, why))

    def _start(self, request: SliceRequest) -> tuple[Probe, Record, dict[str, object]]:
        """Creates a slice and starts a probe in it.

        Return both, and the evidence of the injection.
        """
        self._slices.append(record := self._slicer.create(request))
        spec = slice_spec(self._options, self._engine, record)
        started = running(self._options, self._engine, spec, self._card.manufacturer)
        probe, injected_by = self._containers.enter_context(started)
        self._probes.append(probe)
        how = {"runtime": self._engine.name, "injectedBy": injected_by, "image": spec.image}
        return (
            probe,
            record,
            {**how, "cdiDevice": spec.cdi_device, **slice_checks.plan_evidence(spec.plan)},
        )

    def _second(self) -> tuple[Probe, Record]:
        """Returns the probe and the record of a second, smaller slice, creating it on first use."""
        if len(self._probes) < 2:
            first = self._slices[0]
            name = f"{first.name}-{len(self._slices) + 1}"
            request, _ = largest_slice(self._options, self._slicer, self._card, name, first)
            self._start(request)[0].open()
        return self._probes[1], self._slices[-1]

    def _quota(self, probe: Probe, record: Record) -> PreflightFinding:
        return limit_checks.check_quota(probe, self._runtime, cap_of(record), self._free_on_card)

    def _quota_for_all(self, probe: Probe, record: Record) -> PreflightFinding:
        """Checks the memory cap in the probe, in a second process, and for each family of calls."""

        def allocate(size_bytes: int) -> None:
            probe.allocate_in_child(script(self._card.manufacturer), size_bytes, [*record.plan.env])

        first = self._quota(probe, record)
        second = limit_checks.check_quota_after_exec(
            first, allocate, self._runtime, self._free_on_card
        )
        is_drivers_cap = record.plan.enforcement.memory == DRIVER and not record.plan.preloads
        return check_families(second, probe, is_drivers_cap, self._free_on_card)

    def _free_on_card(self) -> int | None:
        card = read_checks.reread_card(self._options.settings, self._card)
        free = read_checks.free_bytes(card) if card else None
        return None if isinstance(free, Absent) else free

    def _visibility(self, probe: Probe, record: Record) -> PreflightFinding:
        """Allocates in the slice, and checks that a reading from outside shows that memory."""
        probe.free()
        probe.allocate(held := limit_checks.size_under_cap(cap_of(record)))
        for attempts_left in reversed(range(_READ_ATTEMPTS)):  # A driver's figures can lag.
            card = read_checks.reread_card(self._options.settings, self._card)
            finding = slice_checks.check_visibility(card, record.name, held)
            if finding.state != UNAVAILABLE or not attempts_left:
                break
            time.sleep(1)
        if card:
            self._findings.update(read_checks.per_process(card, record.name))
        return finding

    def _co_tenancy(self, probe: Probe, record: Record) -> PreflightFinding:
        quota = self._findings[results.QUOTA]
        if (quota.state, quota.depth) != (OK, MEASURED):
            why = "not tried: a slice was not seen to be held to its cap"
            return PreflightFinding(quota.state, SIMULATED, why)
        other, beside = self._second()
        return limit_checks.check_co_tenancy(
            probe, cap_of(record), other, cap_of(beside), lambda: self._quota(other, beside)
        )

    def _baseline(self, planned: Plan, whole: Plan) -> ProbeRate | Exception | None:
        """Measures the whole card's rate.

        Returns the error if that fails, or None if not needed.
        """
        if results.COMPUTE in self._findings or planned.enforcement.cores in (NONE, WEIGHT):
            return None
        manufacturer = self._card.manufacturer
        spec = spec_of(self._options, manufacturer, f"w{os.urandom(6).hex()}", whole, None)
        try:
            with running(self._options, self._engine, spec, manufacturer) as (probe, _):
                if not self._options.workload:
                    probe.open()
                return limit_checks.measure(self._options, [probe])[0]
        except FAILURES as error:
            return error

    def _compute(self, plan: Plan, baseline: ProbeRate | Exception | None) -> PreflightFinding:
        for probe in self._probes:  # A workload needs the memory.
            with contextlib.suppress(ProbeError):
                probe.free()
        try:
            return self._compared(plan, baseline)
        except ProbeError as error:
            if error.kind != "missing":
                raise
            fix = "give a --probe-image with the vendor's PyTorch, or a --workload"
            return PreflightFinding(OK, SIMULATED, f"not observed: {error}; {fix}")

    def _compared(self, plan: Plan, baseline: ProbeRate | Exception | None) -> PreflightFinding:
        """Compares the slice's rate with the whole card's, or with a second slice's."""
        share, first = plan.cores_limit_percent or 100, self._probes[0]
        if plan.enforcement.cores == WEIGHT:
            if not self._options.workload:
                first.compute(0)  # If this fails, no second slice is created.
            second, beside = self._second()
            weights = (share, beside.plan.cores_limit_percent or 100)
            return limit_checks.check_compute_weight(
                limit_checks.measure(self._options, [first, second]), weights
            )
        rate = limit_checks.measure(self._options, [first])[0]
        if isinstance(baseline, ProbeRate):
            return limit_checks.check_compute_limit(rate, share, baseline)
        if plan.enforcement.cores != DRIVER:
            raise SliceError(f"no rate was measured without the slice: {baseline}")
        # A card that is in a slicing mode may refuse to be used whole.
        second, beside = self._second()
        smaller = limit_checks.measure(self._options, [second])[0]
        return limit_checks.check_compute_limit(
            smaller, beside.plan.cores_limit_percent or 100, rate, share
        )
