"""Runs the node agent, which serves a web page, Prometheus metrics and JSON."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from accelscope.cli.filters import Filter, declare_filters
from accelscope.cli.history_flags import declare_keeping, recorder_of
from accelscope.cli.notify_flags import declare_notifications, notifying_job, send_test
from accelscope.cli.options import Options, Parser, positive_integer, settings_of
from accelscope.cli.output import Failed, WrongUsage, warn
from accelscope.cli.shared_flags import banner_of, declare_sources, recording_of
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Snapshot
from accelscope.sampling.recording import Recording, RecordingError
from accelscope.sampling.settings import checked_seconds

if TYPE_CHECKING:
    import socket

    from accelscope.agent.cache import SnapshotCache
    from accelscope.agent.guard import HostCheck
    from accelscope.agent.service import OpenSource, Source
    from accelscope.history.recorder import HistoryRecorder
    from accelscope.sampling.nodes import PolledNodes

EXAMPLES = """\
  accelscope serve                               on 127.0.0.1:9479
  accelscope serve --listen :9400 --compat dcgm  in dcgm-exporter's place
  accelscope serve --listen :9479 --tls-cert c.pem --tls-key k.pem \\
      --token-file token
  accelscope serve --nodes nodes.txt             one web page for several nodes
  accelscope serve --notify-file urls            send messages about problems
  accelscope serve --demo                        a simulated machine
"""
_COMPAT = ("gpustack", "dcgm")
_INTERVAL = 1.0
_NODES_INTERVAL = 2.0
_NODES_PER_SECOND = 10  # A larger fleet is asked less often, since each answer takes time to parse.
_POD_RESOURCES = "/var/lib/kubelet/pod-resources/kubelet.sock"
_FILTERED = Absent(Reason.NOT_REQUESTED, "--user leaves out other users' processes")


def declare(parser: Parser) -> None:
    declare_agent(parser)
    declare_sources(parser)


def declare_agent(parser: Parser) -> None:
    """Declares the flags that `device-plugin` shares with this command."""
    parser.value(
        "--listen",
        "HOST:PORT",
        _address,
        ("127.0.0.1", 9479),
        "the address to listen on; :PORT means every address (default: 127.0.0.1:9479)",
    )
    parser.value(
        "--interval", "SECONDS", checked_seconds, None, "the time between snapshots (default: 1)"
    )
    parser.values(
        "--compat", "gpustack,dcgm", "also export metrics under the names that these exporters use"
    )
    parser.switch("--all", "also read PCIe throughput, which is slow to measure")
    parser.switch(
        "--show-commands",
        "include command lines and working directories in the snapshot; they often contain secrets",
    )
    parser.switch("--pid-label", "add a pid label, so that each process has its own series")
    parser.value(
        "--max-workloads",
        "N",
        positive_integer,
        1000,
        "export series for at most N workloads, and sum the rest as `other` (default: 1000)",
    )
    parser.value(
        "--release-for",
        "SECONDS",
        checked_seconds,
        60.0,
        "how long the drivers stay closed after SIGHUP (default: 60)",
    )
    parser.value(
        "--pod-resources-socket",
        "FILE",
        os.path.abspath,
        None,
        "the socket of the kubelet's pod resources API (default: "
        "/var/lib/kubelet/pod-resources/kubelet.sock)",
    )
    declare_keeping(parser)
    parser.heading("other nodes")
    parser.value(
        "--nodes", "FILE", str, None, "add the agents in FILE, one URL a line, to the web page"
    )
    parser.value(
        "--nodes-token-file",
        "FILE",
        str,
        None,
        "the file that holds those agents' bearer token (default: that of --token-file)",
    )
    parser.value("--ca-file", "FILE", str, None, "the CA certificates to trust for those agents")
    parser.heading("security and connections")
    parser.values(
        "--allow-host",
        "NAME",
        "also answer requests for this host name, such as a reverse proxy's; when listening "
        "on loopback, only localhost is accepted by default",
    )
    parser.value("--tls-cert", "FILE", str, None, "serve HTTPS with this PEM certificate chain")
    parser.value(
        "--tls-key", "FILE", str, None, "the certificate's private key, if it is in a separate file"
    )
    parser.value(
        "--token-file",
        "FILE",
        str,
        None,
        "require clients to send the bearer token that is in FILE",
    )
    parser.value(
        "--max-connections",
        "N",
        positive_integer,
        128,
        "the number of clients to serve at once (default: 128)",
    )
    parser.value(
        "--client-timeout",
        "SECONDS",
        checked_seconds,
        10.0,
        "timeout for a client's TLS handshake, request and response, each (default: 10)",
    )
    declare_notifications(parser)
    declare_filters(parser)


def pod_resources_socket(options: Options) -> str:
    root: str = os.path.abspath(options.host_root).rstrip("/")
    return options.pod_resources_socket or root + _POD_RESOURCES


def prepare_grpc() -> None:
    """Sets the variables that gRPC reads when it is imported."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # The agent reports gRPC's errors itself.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # Child processes exec at once.


def run(options: Options) -> int:
    with recording_of(options) or contextlib.nullcontext() as recording:
        return run_agent(options, recording)


def run_agent(
    options: Options,
    recording: Recording | None,
    *jobs: Callable[[SnapshotCache], Coroutine[Any, Any, None]],
) -> int:
    """Runs the agent until it is stopped, with each of `jobs` as a task beside the server."""
    import asyncio

    from accelscope.agent import access
    from accelscope.agent.cache import SnapshotCache
    from accelscope.agent.guard import TokenCheck
    from accelscope.agent.history_routes import HistoryRoutes
    from accelscope.agent.responses import ExportOptions
    from accelscope.agent.routes import Routes
    from accelscope.agent.server import Limits, Server
    from accelscope.agent.service import Service
    from accelscope.agent.usage_feed import feed_usage_counters
    from accelscope.agent.web.site import Site

    if options.notify_test:
        return send_test(options)
    compat = _checked_compat(options.compat)
    # The device plugin and the DRA driver, which come as jobs, list their own pods.
    lists_pods = options.pod_resources_socket is not None and not jobs
    if (lists_pods or "dcgm" in compat) and not recording:
        jobs += (lambda cache: _follow_kubelet(options, cache),)
    certificate, key, token_file = options.tls_cert, options.tls_key, options.token_file
    if key is not None and certificate is None:
        raise WrongUsage("--tls-key needs --tls-cert")
    fleet = _fleet(options)
    with contextlib.ExitStack() as held:
        try:
            token = None if token_file is None else access.read_token(token_file)
            tls = (
                None if certificate is None else access.tls_context(certificate, key or certificate)
            )
            listener = held.enter_context(access.listening_socket(*options.listen))
        except ValueError as error:
            raise Failed(str(error)) from None
        interval = options.interval or (recording.interval if recording else _INTERVAL)
        recorder = recorder_of(options, recording, interval, held)
        export_options = ExportOptions(
            compat, options.max_workloads, options.pid_label, options.show_commands
        )
        cache = SnapshotCache(export_options, interval)
        limits = Limits(options.max_connections, options.client_timeout)
        token_check = None if token is None else TokenCheck(token, tls is not None)
        site = Site(recorder, fleet, token_check, banner_of(recording) if recording else None)
        routes = Routes(
            cache,
            _host_check(options, listener),
            token_check,
            site,
            HistoryRoutes(recorder.history),
        )
        server = Server(listener, tls, limits, routes, warn)
        if fleet:
            held.enter_context(fleet.polling())
        jobs += (lambda cache: feed_usage_counters(cache, recorder, interval),)
        if job := notifying_job(options, recorder, fleet, recording is not None, interval):
            jobs += (job,)
        source = _source(options, recording, interval, recorder)
        fatal = (WrongUsage, Failed, RecordingError)
        service = Service(cache, source, options.release_for, warn, fatal)
        greeting = _startup_messages(options, listener, recording) + _of_nodes(options, fleet)
        asyncio.run(service.run(greeting, server.run(), *(job(cache) for job in jobs)))
    return 0


def _fleet(options: Options) -> PolledNodes | None:
    """Returns the agents that --nodes names, not yet polled."""
    from accelscope.cli.node_flags import clients
    from accelscope.sampling.nodes import PolledNodes, read_nodes_file

    if options.nodes is None:
        if options.nodes_token_file is not None:
            raise WrongUsage("--nodes-token-file needs --nodes")
        return None
    try:
        urls = read_nodes_file(options.nodes)
    except ValueError as error:
        raise Failed(str(error)) from None
    token_file = options.nodes_token_file or options.token_file
    agents = clients(urls, options.timeout, token_file, options.ca_file)
    if options.nodes_token_file is None and options.tls_cert is not None:
        for agent in agents:  # The token that HTTPS protects must not leave in the clear.
            agent.token = agent.token if agent.address.has_tls else None
    interval = min(options.interval or _NODES_INTERVAL, _NODES_INTERVAL)
    return PolledNodes(agents, max(interval, len(agents) / _NODES_PER_SECOND))


def _host_check(options: Options, listener: socket.socket) -> HostCheck | None:
    """Returns the check of the Host header. Off loopback, only --allow-host turns it on."""
    from accelscope.agent.access import is_loopback
    from accelscope.agent.guard import HostCheck, host_name

    names = [options.listen[0].lower()] if options.listen[0] else []
    for text in options.allow_host:
        if (name := host_name(text)) is None:
            raise WrongUsage(f"--allow-host: {text!r} is not a host name, such as gpus.example.org")
        names.append(name)
    is_local = is_loopback(listener)
    return HostCheck(is_local, names) if is_local or options.allow_host else None


async def _follow_kubelet(options: Options, cache: SnapshotCache) -> None:
    from accelscope.kubernetes.assignments import follow_assignments
    from accelscope.slicing.paths import StatePaths

    prepare_grpc()
    is_named = options.pod_resources_socket is not None
    paths = StatePaths(options.host_root, options.state_dir)
    await follow_assignments(cache, pod_resources_socket(options), is_named, warn, paths)


def _source(
    options: Options, recording: Recording | None, interval: float, recorder: HistoryRecorder
) -> OpenSource:
    """Returns a function that starts the filtered feed of snapshots, live or from a recording."""
    from accelscope.sampling.feed import Feed, Replay

    snapshot_filter = Filter(options, can_wait=True)
    settings = settings_of(options)._replace(
        slow_figures=options.all, manufacturers=snapshot_filter.manufacturers
    )

    def open_source(
        publish: Callable[[Snapshot], None], fail: Callable[[Exception], None]
    ) -> Source:
        def publish_filtered(whole: Snapshot) -> None:
            filtered = snapshot_filter(whole)
            publish(recorder.add(_mark_incomplete(filtered, whole) if options.user else filtered))

        if recording:
            return Replay(recording, interval, publish_filtered, fail, warn)
        return Feed(settings, interval, publish_filtered, fail)

    return open_source


def _mark_incomplete(filtered: Snapshot, whole: Snapshot) -> Snapshot:
    """Marks the process lists that --user shortened as incomplete.

    The agent's clients do not know about the filter, and would take the lists for complete.
    """
    lists = {card.id: card.processes for card in whole.accelerators}
    cards = (
        card
        if card.processes_incomplete or card.processes == lists[card.id]
        else replace(card, processes_incomplete=_FILTERED)
        for card in filtered.accelerators
    )
    return replace(filtered, accelerators=tuple(cards))


def _startup_messages(
    options: Options, listener: socket.socket, recording: Recording | None
) -> list[str]:
    """Returns the start-up messages: the address, and warnings about access and privileges."""
    from accelscope.agent.access import LISTENING_ON, is_loopback, url_of

    lines = [LISTENING_ON + url_of(listener, options.tls_cert is not None)]
    if not is_loopback(listener):
        if options.token_file is None:
            lines.append("whoever reaches this port sees who uses the cards; see --token-file")
        elif options.tls_cert is None:
            lines.append("the token crosses the network in the clear; see --tls-cert")
    if recording:
        lines.append(banner_of(recording))
    elif os.geteuid() != 0:
        lines.append("not running as root: whatever that hides is logged once, as it is met")
    return lines


def _of_nodes(options: Options, fleet: PolledNodes | None) -> list[str]:
    """Returns the start-up message that says what the nodes without HTTPS are sent."""
    plain = [agent for agent in fleet.agents if not agent.address.has_tls] if fleet else []
    if not plain or (options.nodes_token_file or options.token_file) is None:
        return []
    nodes = f"the nodes without HTTPS, such as {plain[0].name},"
    if plain[0].token is None:
        return [f"{nodes} are not sent this agent's token; see --nodes-token-file"]
    whose = "their" if options.nodes_token_file else "this agent's"
    return [f"{nodes} are sent {whose} token in the clear"]


def _address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([^\]\s]+)\]|([^:\[\]\s/]*)):([0-9]{1,5})", text.strip())
    if not found or int(found[3]) > 65_535:
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9479, [::1]:9479 or :9479")
    return found[1] or found[2], int(found[3])


def _checked_compat(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name.lower() not in _COMPAT:
            raise WrongUsage(f"--compat: {name!r} is not one of {', '.join(_COMPAT)}")
    return tuple(name.lower() for name in names)
