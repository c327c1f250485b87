"""Manages slices: shares of a card with caps on memory and compute.

Any container runtime that supports CDI devices can use a slice.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from accelscope.cli.filters import device_of
from accelscope.cli.options import Options, Parser, settings_of
from accelscope.cli.output import Failed, WrongUsage, warn
from accelscope.cli.shared_flags import add_display_flags, terminal_of
from accelscope.cli.slice_flags import (
    cores_cap,
    declare_cdi_dir,
    declare_preloads,
    memory_cap,
    preloads_of,
    state_paths_of,
)
from accelscope.host.files import Host
from accelscope.model.health import why_unusable
from accelscope.model.plan import SliceError
from accelscope.model.snapshot import Accelerator, BackendState, Snapshot, label_of
from accelscope.model.text import inert
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import BASELINE_SECONDS
from accelscope.slicing.request import SliceRequest, card_of, cards_of, checked_name

if TYPE_CHECKING:
    from accelscope.slicing.ledger import Record
    from accelscope.slicing.slicer import Slicer

SCHEMA_VERSION = 1
VERBS = "create|list|release|reclaim"
OPERANDS = f"{VERBS} [NAME]"
EXAMPLES = """\
  accelscope slice create small --device 0 --memory 8GiB --cores 25
  podman run --device accelscope.io/slice=small IMAGE
  accelscope slice list
  accelscope slice release small
"""
# The flags that only some verbs take.
_OWN_FLAGS = {
    "create": ("device", "memory", "cores", "dry_run", "allow_unenforced"),
    "release": ("force",),
}


class _Parser(Parser):
    """The parser of `slice`, which has a help page for each verb."""

    _arguments: Sequence[str] = ()

    def format_help(self) -> str:
        from accelscope.cli.slice_help import slice_help

        return slice_help(self, self._arguments)

    def parse_args(self, arguments: Any = None, namespace: Any = None) -> Any:
        """Accepts the name among the flags, and rejects a flag that belongs to another verb.

        Another verb's environment variable is not rejected here.
        """
        self._arguments = arguments
        options = self.parse_intermixed_args(arguments, namespace)
        for verb, flags in _OWN_FLAGS.items():
            for flag in flags:
                if verb != options.verb and getattr(options, flag) is not None:
                    self.error(f"--{flag.replace('_', '-')} goes only with `slice {verb}`")
        return options


PARSER = _Parser


def declare(parser: Parser) -> None:
    parser.add_argument("verb", metavar=VERBS, choices=VERBS.split("|"), type=str.lower)
    parser.add_argument("name", metavar="NAME", nargs="?", help="the name of the slice")
    parser.value(
        "--device",
        "CARD",
        str,
        None,
        "the card to slice: an id, a bus address, VENDOR:INDEX or an index (default: the "
        "machine's only card)",
    )
    parser.value(
        "--memory",
        "SIZE",
        memory_cap,
        None,
        "the cap on memory, as a size such as 8GiB or a share of the card such as 50%% (required)",
    )
    parser.value(
        "--cores", "PERCENT", cores_cap, None, "the cap on compute, from 1 to 100 (default: no cap)"
    )
    declare_preloads(parser)
    parser.switch(
        "--allow-unenforced", "create the slice even if nothing would enforce one of its caps"
    )
    parser.switch("--dry-run", "change nothing; print what would be done")
    parser.switch(
        "--force", "release the slice even if a process is still using it", has_variable=False
    )
    parser.switch("--json", "print the result as JSON")
    declare_cdi_dir(parser)
    add_display_flags(parser)


def run(options: Options) -> int:
    from accelscope.slicing.slicer import Slicer

    takes_name = options.verb in ("create", "release")
    if takes_name != (options.name is not None):
        raise WrongUsage(f"`slice {options.verb}` takes {'a' if takes_name else 'no'} NAME")
    if options.dry_run and options.verb in ("release", "reclaim"):
        raise WrongUsage("ACCELSCOPE_DRY_RUN is set, and --dry-run goes only with `slice create`")
    try:
        options.name = checked_name(options.name) if takes_name else None
    except SliceError as error:
        raise WrongUsage(str(error)) from None
    verbs: dict[str, Callable[[Slicer, Options], int]]
    verbs = {"create": _create, "list": _list, "release": _release, "reclaim": _reclaim}
    command = f"accelscope slice {options.verb} {options.name or ''}".strip()
    slicer = Slicer(state_paths_of(options), options.timeout, command=command, log=warn)
    try:
        return verbs[options.verb](slicer, options)
    except SliceError as error:
        raise Failed(str(error)) from None


def _create(slicer: Slicer, options: Options) -> int:
    from accelscope.sampling.slices import SliceUsage
    from accelscope.slicing.capacity import Use, measured_use
    from accelscope.vendors.common.kernel_cap import why_not_used
    from accelscope.views.slice_list import created_json, created_text

    if options.memory is None:
        raise WrongUsage("`slice create` needs --memory, such as 8GiB or 50%")
    preloads = preloads_of(options)
    chosen = _chosen(options.device, _snapshot(options, slicer))
    if why := why_unusable(chosen):
        state = "has a fault" if chosen.unhealthy is True else "may have a fault"
        raise Failed(f"{label_of(chosen)} {state}, so it gets no slice: {why}")
    card = card_of(chosen)
    is_share = isinstance(options.memory, Fraction)
    size = int(card.memory_total_bytes * options.memory) if is_share else options.memory
    library = preloads.get(card.manufacturer)
    request = SliceRequest(
        options.name, card, size, options.cores, library, options.allow_unenforced
    )
    request = request._replace(use=measured_use(chosen))

    def read_use() -> Use:
        # Do not fork here: a worker would inherit the card's lock, and keep it if another card
        # hung.
        settings = settings_of(options)._replace(manufacturers=(card.manufacturer,))
        with Sampler(
            settings, slice_usage=SliceUsage(Host(options.host_root), slicer.paths)
        ) as sampler:
            cards = sampler.sample(None).accelerators
        same = [each for each in cards if each.id == card.id]
        # A card that has woken or gone to sleep may have another id.
        same = same or [each for each in cards if each.bus_address == card.bus_address]
        if len(same) != 1:
            raise SliceError(f"{label_of(card)} can no longer be read")
        return measured_use(same[0])

    record = slicer.plan(request) if options.dry_run else slicer.create(request, read_use)
    if record.plan.unenforced:
        warn(f"a cap of {record.name} is not enforced: {record.plan.unenforced}")
    if why := why_not_used(record.plan):
        warn(f"only a library holds the cap of {record.name}, not the kernel as well: {why}")
    if options.json:
        _print_json(created_json(slicer, record, chosen, options.dry_run))
    else:
        sys.stdout.write(created_text(slicer, record, chosen, options.dry_run))
    return 0


def _list(slicer: Slicer, options: Options) -> int:
    from accelscope.slicing.promises import has_known_card
    from accelscope.views.slice_list import listed, listed_json, listed_text

    records, entries = slicer.promised(), []
    if not all(map(has_known_card, records)):
        records = slicer.identify_cards(
            records, cards_of(_snapshot(options, slicer, []).accelerators)
        )
    if shown := [record for record in records if has_known_card(record) and not record.is_whole]:
        entries = listed(slicer, shown, _snapshot(options, slicer, shown, BASELINE_SECONDS))
    for record in records:
        if not has_known_card(record):
            warn(
                f"{record.name} has a CDI file in {record.cdi_dir}, for a card that cannot be read"
            )
        elif record.is_whole:
            warn(f"{label_of(record.card)} is held whole, as {record.name}, by the {record.holder}")
    if options.json:
        _print_json({"slices": [listed_json(entry) for entry in entries]})
    else:
        sys.stdout.write(listed_text(entries, terminal_of(options)))
    return 0


def _release(slicer: Slicer, options: Options) -> int:
    from accelscope.slicing.members import may_hold_a_pod
    from accelscope.slicing.promises import has_known_card

    record, seen = slicer.named(options.name), list[Accelerator]()
    if not has_known_card(record) or (record.is_whole and not options.force):
        seen += _snapshot(options, slicer, []).accelerators
        record = slicer.named(options.name, cards_of(seen))
    # A whole card has no slice marker, so only its driver can tell whether a pod is using it.
    if record.is_whole and not options.force:
        own = [card for card in seen if record.is_on(card)]
        if not own or any(map(may_hold_a_pod, own)):
            why = "a pod is on its card, or may be" if own else "its card cannot be read"
            raise Failed(f"{record.name} was not released: {why}; stop the pod, or give --force")
    slicer.release(options.name, options.force, cards_of(seen))
    if options.json:
        _print_json({"released": options.name})
    else:
        print(f"Released {options.name}.")
    return 0


def _reclaim(slicer: Slicer, options: Options) -> int:
    from accelscope.slicing.reclaim import FAILED

    promised = slicer.promised()
    readable = cards_of(_snapshot(options, slicer, []).accelerators) if promised else []
    outcomes = slicer.reclaim(readable, promised)
    if options.json:
        _print_json({"outcomes": [outcome._asdict() for outcome in outcomes]})
    elif not outcomes:
        print("Nothing to reclaim.")
    for name, action, detail in outcomes:
        if action == FAILED:
            warn(f"{name} could not be reclaimed: {detail}")
        elif not options.json:
            print(inert(f"{action.capitalize()} {name}."))
    return int(any(outcome.action == FAILED for outcome in outcomes))


def _snapshot(
    options: Options,
    slicer: Slicer,
    records: list[Record] | None = None,
    baseline_seconds: float | None = None,
) -> Snapshot:
    """Takes a snapshot that has the usage of `records`, or by default of all slices."""
    from accelscope.sampling.slices import SliceUsage

    slice_usage = SliceUsage(Host(options.host_root), slicer.paths, records)
    with Sampler(settings_of(options)._replace(fork=True), slice_usage=slice_usage) as sampler:
        return sampler.sample(baseline_seconds)


def _chosen(device: str | None, snapshot: Snapshot) -> Accelerator:
    """Returns the card that --device names, or else the machine's only card."""
    cards = snapshot.accelerators
    if not cards:
        failed = any(backend.state is BackendState.FAILED for backend in snapshot.backends)
        found = "could be read" if failed else "was found"
        raise Failed(f"no card {found}; `accelscope doctor` shows where it looked")
    if device is None and len(cards) > 1:
        raise WrongUsage(f"this machine has {len(cards)} cards; name one with --device")
    return cards[0] if device is None else device_of(device, cards, snapshot)


def _print_json(document: dict[str, Any]) -> None:
    indent = 2 if sys.stdout.isatty() else None
    print(json.dumps({"schema": SCHEMA_VERSION, **document}, indent=indent))
