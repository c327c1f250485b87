"""Offers cards and slices of any size to Kubernetes through DRA.

It also runs the node agent.
"""

from __future__ import annotations

import os
import re
import socket

from accelscope.cli.commands import serve
from accelscope.cli.kubernetes_flags import (
    declare_reports,
    declare_slicing,
    importing_grpc,
    kubelet_folder,
    reports_loader,
)
from accelscope.cli.options import Options, Parser
from accelscope.cli.output import Failed, WrongUsage, warn
from accelscope.cli.slice_flags import (
    preloads_of,
    state_paths_of,
)
from accelscope.model.times import checked_duration

EXAMPLES = """\
  accelscope dra-driver --node-name gpu-7        in a pod of the Helm chart
  accelscope dra-driver --kubeconfig FILE        on the node itself
  accelscope dra-driver --reports reports --trust key.pub
"""
_REGISTRY_DIR = "/var/lib/kubelet/plugins_registry"
_NODE_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"


def declare(parser: Parser) -> None:
    declare_slicing(parser, "a slice that the kubelet has forgotten")
    parser.heading("Kubernetes")
    parser.value("--node-name", "NAME", str, None, "this node's name (default: the host's name)")
    parser.value(
        "--kubeconfig",
        "FILE",
        str,
        None,
        "how to reach the API (default: the pod's service account, or else $KUBECONFIG)",
    )
    parser.value(
        "--registry-dir",
        "DIR",
        os.path.abspath,
        None,
        f"the folder in which the kubelet finds plugins (default: {_REGISTRY_DIR})",
    )
    parser.heading("measured attributes")
    declare_reports(parser, "give the cards attributes from these appraisal reports")
    parser.value(
        "--report-max-age",
        "DURATION",
        checked_duration,
        90 * 86400.0,
        "ignore reports that are older than this (default: 90d)",
    )
    parser.heading("node agent")
    serve.declare_agent(parser)


def run(options: Options) -> int:
    node_name = options.node_name or socket.gethostname().lower()
    if not re.fullmatch(_NODE_NAME, node_name):
        raise WrongUsage(f"--node-name: {node_name[:80]!r} is not the name of a Kubernetes node")
    preloads, load_reports = preloads_of(options), reports_loader(options)
    with importing_grpc("the DRA driver needs grpcio, protobuf and lightkube"):
        from accelscope.kubernetes.dra.api import ApiFailure, KubeApi
        from accelscope.kubernetes.dra.driver import WAIT_SECONDS, DraDriver
    from accelscope.kubernetes.appraisals import Appraisals
    from accelscope.kubernetes.inventory import PluginConfig
    from accelscope.kubernetes.plugin import ChangeLogger
    from accelscope.slicing.slicer import Slicer

    registry = kubelet_folder(options, "--registry-dir", _REGISTRY_DIR)
    try:
        api = KubeApi(node_name, options.kubeconfig)
    except ApiFailure as error:
        raise Failed(str(error)) from None
    log, paths = ChangeLogger(warn), state_paths_of(options)
    driver = DraDriver(
        PluginConfig({}, (), preloads, options.allow_unenforced),
        Slicer(paths, options.timeout, WAIT_SECONDS, "accelscope dra-driver", warn),
        api,
        serve.pod_resources_socket(options),
        registry,
        Appraisals(load_reports, options.report_max_age, log),
        options.reclaim_after,
        log,
    )
    return serve.run_agent(options, None, lambda cache: driver.run(cache, options.timeout))
