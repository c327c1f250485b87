"""Offers cards and slices to Kubernetes, and also runs the node agent."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from accelscope.cli.commands import serve
from accelscope.cli.kubernetes_flags import (
    declare_reports,
    declare_slicing,
    importing_grpc,
    kubelet_folder,
    reports_loader,
)
from accelscope.cli.options import Options, Parser, positive_integer
from accelscope.cli.output import Failed, WrongUsage, warn
from accelscope.cli.slice_flags import (
    preloads_of,
    state_paths_of,
)
from accelscope.kubernetes.device_ids import DOMAIN, MAX_SLICES_PER_CARD, resource_name
from accelscope.model.plan import SliceError
from accelscope.sampling.settings import checked_seconds
from accelscope.vendors.catalog import VENDORS

if TYPE_CHECKING:
    from accelscope.agent.cache import SnapshotCache

EXAMPLES = """\
  accelscope device-plugin                       whole cards
  accelscope device-plugin --slices-per-card 4      quarters of each card
  accelscope device-plugin --slices-per-card 4,mthreads=5 --sliced-cards 0,1
  accelscope device-plugin --resource-name nvidia=nvidia.com/gpu
"""
_PLUGIN_DIR = "/var/lib/kubelet/device-plugins"
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
# Kubernetes' rules for the name of an extended resource.
_RESOURCE = (
    rf"(?=[^/]{{1,244}}/){_LABEL}(\.{_LABEL})*/[A-Za-z0-9]([-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?"
)


def declare(parser: Parser) -> None:
    parser.values(
        "--slices-per-card",
        "[VENDOR=]N",
        "divide each card into N equal units that pods can request (default: offer whole cards)",
    )
    parser.values("--sliced-cards", "CARD", "slice only these cards, and offer the others whole")
    parser.values(
        "--resource-name",
        "VENDOR[.sliced]=NAME",
        "offer a vendor's cards, or its slices, under this name, such as nvidia=nvidia.com/gpu",
    )
    declare_slicing(parser, "the slice of a pod that has ended")
    parser.heading("kubelet and node labels")
    parser.value(
        "--plugin-dir",
        "DIR",
        os.path.abspath,
        None,
        "the kubelet's folder for plugins (default: /var/lib/kubelet/device-plugins)",
    )
    parser.value(
        "--refuse-after",
        "SECONDS",
        checked_seconds,
        12.0,
        "delay the rejection of a pod that fits no card, so that the scheduler first sees the "
        "reduced capacity (default: 12)",
    )
    parser.value(
        "--labels-file", "FILE", str, None, "write node labels to FILE, for Node Feature Discovery"
    )
    declare_reports(parser, "add node labels from these appraisal reports")
    parser.heading("node agent")
    serve.declare_agent(parser)


def run(options: Options) -> int:
    parts = _slices_per_card(options.slices_per_card)
    if options.sliced_cards and not parts:
        raise WrongUsage("--sliced-cards needs --slices-per-card")
    names = _resource_names(options.resource_name)
    if options.trust and not (options.reports and options.labels_file):
        raise WrongUsage("--trust needs --reports and --labels-file")
    preloads, load_reports = preloads_of(options), reports_loader(options)
    with importing_grpc("the device plugin needs grpcio and protobuf"):
        from accelscope.kubernetes.plugin import ChangeLogger, Kubelet, Plugin
    from accelscope.kubernetes.inventory import CannotSlice, NoSuchCard, PluginConfig
    from accelscope.kubernetes.labels import Labeller
    from accelscope.slicing.slicer import Slicer

    folder = kubelet_folder(options, "--plugin-dir", _PLUGIN_DIR)
    kubelet = Kubelet(folder, serve.pod_resources_socket(options), options.refuse_after)
    paths, log = state_paths_of(options), ChangeLogger(warn)
    labeller = None
    if options.labels_file:
        labeller = Labeller(options.labels_file, paths.state, load_reports, log)
    config = PluginConfig(parts, options.sliced_cards, preloads, options.allow_unenforced, names)
    # The kubelet waits for the answer, so a card's lock has the same timeout as a driver call.
    slicer = Slicer(paths, options.timeout, options.timeout, "accelscope device-plugin", warn)
    try:
        plugin = Plugin(config, slicer, kubelet, options.reclaim_after, labeller, log)
    except SliceError as error:
        raise Failed(str(error)) from None

    async def offer(cache: SnapshotCache) -> None:
        try:
            await plugin.run(cache, options.timeout)
        except NoSuchCard as error:
            raise WrongUsage(str(error)) from None
        except CannotSlice as error:
            raise Failed(f"--slices-per-card: {error}") from None

    return serve.run_agent(options, None, offer)


def _slices_per_card(entries: Sequence[str]) -> dict[str, int]:
    """Parses --slices-per-card into a count per vendor. The key "" holds the default."""
    names, parts = [vendor.name for vendor in VENDORS], dict[str, int]()
    try:
        for entry in entries:
            name, _, number = (word.strip() for word in entry.lower().rpartition("="))
            if name and name not in names:
                raise ValueError(f"{name!r} is not one of {', '.join(names)}")
            if (count := positive_integer(number)) > MAX_SLICES_PER_CARD:
                raise ValueError(f"{count} is over {MAX_SLICES_PER_CARD}")
            if parts.setdefault(name, count) != count:
                raise ValueError(f"{name or 'a bare number'} is given twice")
    except ValueError as error:
        raise WrongUsage(f"--slices-per-card: {error}") from None
    return parts


def _resource_names(entries: Sequence[str]) -> dict[str, str]:
    """Parses --resource-name into the new names, by the name that each replaces."""
    vendors, names = [vendor.name for vendor in VENDORS], dict[str, str]()
    try:
        for entry in entries:
            key, equals, name = (word.strip() for word in entry.partition("="))
            vendor = key.lower().removesuffix(".sliced")
            if not equals:
                raise ValueError(f"{entry!r} is not VENDOR=NAME, such as nvidia=nvidia.com/gpu")
            if vendor not in vendors:
                raise ValueError(f"{key!r} is not one of {', '.join(vendors)}")
            if not re.fullmatch(_RESOURCE, name):
                raise ValueError(f"{name!r} is not a resource's name, such as nvidia.com/gpu")
            if "kubernetes.io/" in name or name.startswith(("requests.", f"{DOMAIN}/")):
                raise ValueError(f"{name!r} is a reserved name")
            if names.setdefault(resource_name(vendor, vendor != key.lower()), name) != name:
                raise ValueError(f"{key} is given twice")
            if list(names.values()).count(name) > 1:
                raise ValueError(f"{name} can name only one vendor's cards or slices")
    except ValueError as error:
        raise WrongUsage(f"--resource-name: {error}") from None
    return names
