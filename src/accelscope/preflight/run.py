"""Runs preflight on each card in turn, so that a card's failures affect only its own rows."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from accelscope.model.absent import Absent
from accelscope.model.filters import UnreadableDevice, resolve_device
from accelscope.model.plan import DRIVER, NONE, NotOffered, Plan
from accelscope.model.snapshot import Accelerator, BackendState, Snapshot, label_of
from accelscope.preflight import launch, limit_checks, read_checks, results, slice_checks
from accelscope.preflight.card_run import FAILURES, CardRun
from accelscope.preflight.cleanup import exclusive_run
from accelscope.preflight.engines import ContainerEngine, ContainerError, check_image, find_engine
from accelscope.preflight.options import InvalidOptions, PreflightError, PreflightOptions
from accelscope.preflight.results import (
    DECLARED,
    FILE_NAME,
    NOT_DECLARED,
    OK,
    SIMULATED,
    UNAVAILABLE,
    PreflightFinding,
    PreflightReport,
    PreflightRow,
    save_results,
)
from accelscope.preflight.sizing import largest_slice
from accelscope.slicing.capacity import NoCapacity
from accelscope.slicing.recipes import recipe_of
from accelscope.slicing.slicer import Slicer
from accelscope.vendors.common.compute import runtime_of

Findings = dict[str, PreflightFinding]


def run_preflight(options: PreflightOptions) -> PreflightReport:
    """Checks the chosen cards, and stores and returns the report.

    It forks, so the caller must have no other thread.
    """
    snapshot = read_checks.read_cards(options.settings, options.manufacturers)
    cards = _chosen(options, snapshot)
    report = PreflightReport(
        snapshot.node, snapshot.timestamp, tuple(_failed_vendor_rows(options, snapshot))
    )
    if not (cards or os.path.exists(f"{options.paths.state}/{FILE_NAME}")):
        return report  # With stored rows, the run continues, to drop those of missing cards.
    engine, why_no_container = _engine_and_blocker(options) if cards else (None, None)
    if why_no_container and not options.dry_run:
        options.log(f"no slice will be observed: {why_no_container}")
    with contextlib.ExitStack() as stack:
        is_locked = False
        if not options.dry_run and _may_write(options.paths.state):
            try:
                stack.enter_context(exclusive_run(options))
            except FAILURES as error:
                raise PreflightError(f"the state folder cannot be used: {error}") from None
            is_locked = True
        for card in cards:
            findings = _findings(options, card, engine, why_no_container)
            found = (
                PreflightRow(card.manufacturer, card.id, c, *findings[c])
                for c in results.CAPABILITIES
            )
            report = report._replace(rows=(*report.rows, *found))
        if is_locked:
            try:
                manufacturers = () if options.devices else options.manufacturers
                save_results(
                    options.paths.state,
                    report,
                    not (manufacturers or options.devices),
                    manufacturers,
                )
            except OSError as error:
                options.log(f"the rows were not kept in {options.paths.state}: {error.strerror}")
    return report


def engine_for(options: PreflightOptions) -> ContainerEngine:
    """Finds the container engine, and checks that it has the probe image."""
    is_named = bool(options.probe_image and not options.probe_image.startswith("/"))
    engine = find_engine(options.runtime, is_named, options.probe_timeout)
    if is_named and not options.dry_run:
        check_image(engine, str(options.probe_image), options.probe_timeout)
    return engine


def _engine_and_blocker(options: PreflightOptions) -> tuple[ContainerEngine | None, str | None]:
    """Returns the engine, and the reason if no container can run.

    Raises PreflightError if an engine or an image that the user named is not usable.
    """
    try:
        engine = engine_for(options)
    except ContainerError as error:
        if options.runtime or options.probe_image:
            raise PreflightError(str(error)) from None
        return None, str(error)
    if options.dry_run:
        return engine, "this is a dry run"
    if not _may_write(options.paths.state):
        return engine, f"this user may not write to {options.paths.state}: run as root"
    if os.geteuid() != 0 and (options.probe_image or "/").startswith("/"):
        return engine, "only root may mount an overlay: run as root"
    return engine, None


def _may_write(folder: str) -> bool:
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return os.access(folder, os.W_OK)


def _chosen(options: PreflightOptions, snapshot: Snapshot) -> list[Accelerator]:
    manufacturers = options.manufacturers
    cards = [
        card
        for card in snapshot.accelerators
        if not manufacturers or card.manufacturer in manufacturers
    ]
    try:
        named = [resolve_device(name, cards, snapshot.backends) for name in options.devices]
    except UnreadableDevice as error:
        raise PreflightError(f"--device: {error}") from None
    except ValueError as error:
        raise InvalidOptions(f"--device: {error}") from None
    return [card for card in cards if not named or card in named]


def _failed_vendor_rows(options: PreflightOptions, snapshot: Snapshot) -> Iterator[PreflightRow]:
    """Yields a failed row for each vendor whose driver failed before it listed any card."""
    listed = {card.manufacturer for card in snapshot.accelerators}
    for backend in snapshot.backends:
        is_wanted = not options.devices and backend.name in (
            options.manufacturers or [backend.name]
        )
        if is_wanted and backend.state is BackendState.FAILED and backend.name not in listed:
            detail, evidence = f"{backend.reason}: {backend.detail}", {"reason": backend.reason}
            yield PreflightRow(
                backend.name, None, results.DETECTED, UNAVAILABLE, DECLARED, detail, evidence
            )


def _findings(
    options: PreflightOptions,
    card: Accelerator,
    engine: ContainerEngine | None,
    why_no_container: str | None,
) -> Findings:
    """Returns a finding for every capability of one card."""
    if not why_no_container and read_checks.detected(card).state == OK:
        options.log(f"trying {label_of(card)}")
        # Earlier cards took a while, so this card's free memory may have changed.
        card = read_checks.reread_card(options.settings, card) or card
    findings = {results.DETECTED: read_checks.detected(card), **read_checks.per_process(card)}
    try:
        recipe_of(card.manufacturer)
        if runtime_of(card.manufacturer) is None:
            raise NotOffered(f"the probe knows no compute runtime of {card.manufacturer}")
        if findings[results.DETECTED].state != OK:
            rest = PreflightFinding(
                UNAVAILABLE, DECLARED, f"not tried, since {results.DETECTED} failed"
            )
        elif isinstance(total := card.memory_total_bytes, Absent):
            rest = PreflightFinding(
                NOT_DECLARED, DECLARED, f"a slice is a share of a size that is {total}"
            )
        else:
            rest = _slices(options, card, engine, why_no_container, findings)
    except NotOffered as error:
        rest = PreflightFinding(NOT_DECLARED, DECLARED, str(error))
    except NoCapacity as error:
        rest = PreflightFinding(
            OK, DECLARED, f"not tried: {error}; run it again when more of the card is free"
        )
    except FAILURES as error:
        findings[results.INJECTION] = PreflightFinding(UNAVAILABLE, DECLARED, str(error))
        rest = PreflightFinding(
            UNAVAILABLE, DECLARED, f"not tried, since {results.INJECTION} failed"
        )
    return dict.fromkeys(results.SLICING, rest) | findings


def _slices(
    options: PreflightOptions,
    card: Accelerator,
    engine: ContainerEngine | None,
    why_no_container: str | None,
    findings: Findings,
) -> PreflightFinding:
    """Plans a slice, and tests it if a container can run.

    Adds to `findings`, and returns the finding for all slice rows that it did not add.
    """
    slicer = Slicer(
        options.paths, options.settings.timeout, command="accelscope preflight", log=options.log
    )
    request, planned = largest_slice(options, slicer, card, f"preflight-{os.urandom(3).hex()}")
    plan, whole = planned.plan, slicer.plan_whole_card(request.card)
    evidence = slice_checks.plan_evidence(slicer.edits(planned))
    failed = PreflightFinding(UNAVAILABLE, DECLARED, f"not tried, since {results.INJECTION} failed")
    if plan.enforcement == (NONE, NONE) or slice_checks.is_empty(plan, whole):
        why = plan.unenforced or "it adds nothing to a whole card"
        detail = f"the injection is empty, and would enforce nothing: {why}"
        findings[results.INJECTION] = PreflightFinding(UNAVAILABLE, SIMULATED, detail, evidence)
        return failed
    findings.update(_findings_from_plan(plan))
    if engine and not why_no_container:
        if plan.enforcement.memory == DRIVER and plan.steps and _is_used_whole(card):
            return PreflightFinding(
                OK,
                DECLARED,
                "not tried: a slice may change the mode of a card in use; wait until it is free",
            )
        if results.COMPUTE not in findings and (others := limit_checks.why_not_alone(card)):
            findings[results.COMPUTE] = PreflightFinding(OK, SIMULATED, f"not observed: {others}")
        CardRun(options, engine, card, findings).run(request, plan, whole)
        return failed
    if engine and options.dry_run:
        evidence["commands"] = launch.dry_run_commands(options, engine, request, planned)
    detail = f"rendered for {slice_checks.describe_caps(plan)}"
    findings[results.INJECTION] = PreflightFinding(OK, SIMULATED, detail, evidence)
    return PreflightFinding(OK, SIMULATED, f"not observed: {why_no_container}")


def _is_used_whole(card: Accelerator) -> bool:
    """Whether a process outside every slice is on the card."""
    listed = () if isinstance(card.processes, Absent) else card.processes
    return any(not isinstance(process.slice, str) for process in listed)


def _findings_from_plan(plan: Plan) -> Findings:
    """Returns the findings that need no container, because the plan enforces no such cap."""
    settled: Findings = {}
    if plan.enforcement.memory == NONE:
        nothing = PreflightFinding(
            UNAVAILABLE, DECLARED, f"nothing would cap memory: {plan.unenforced}"
        )
        settled = dict.fromkeys((results.LOADED, results.QUOTA, results.CO_TENANCY), nothing)
    if plan.enforcement.cores == NONE:
        settled[results.COMPUTE] = PreflightFinding(NOT_DECLARED, DECLARED, str(plan.unenforced))
    return settled
