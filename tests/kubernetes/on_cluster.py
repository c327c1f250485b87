"""The chart on a real kubelet, with simulated drivers. test_cluster.py runs these in order."""

import json
import os
import re
import signal
import subprocess
import textwrap
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml

import clusters
import nodes
from accelscope.slicing import ledger
from clusters import (
    PodAgent,
    account_for_a_failure,  # noqa: F401
    allocatable,
    container,
    create_pod,
    get,
    helm,
    kubectl,
    status,
    until,
    use_of,
    wait_until_holding,
)
from other_plugin import other_plugin
from reports.samples import PUBLIC, card, write_run
from support import MIB, ROOT, run, why

# What each maker's pod allocates, in MiB.
HELD = {
    "cambricon": 301,
    "iluvatar": 402,
    "metax": 503,
    "mthreads": 604,
    "hygon": 705,
    "thead": 806,
    "nvidia": 907,
}
UNITS = dict.fromkeys(HELD, 4) | {"mthreads": 5}
TOKEN, INSTANCE = "opensesame", "accelscope_instance_"
GPU, DRIVER_ROOT = "nvidia.com/gpu", Path("/run/nvidia/driver")
STATE = Path("/var/lib/accelscope")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("m")
    sections = {maker: {"cards": [{}]} for maker in HELD}
    sections["mthreads"]["cards"] = [{"sgpu_policy": 1}]
    sections["nvidia"]["cards"] = [{}, {}, {}, {}, {}, {"mig_instances": [{}]}]
    with nodes.machine(folder, **sections) as machine:
        clusters.prepare_the_node(machine, folder)
        cards = machine.scenario["nvidia"]["cards"]
        write_run(folder / "reports", cards=[card(c["address"], uuid=c["uuid"]) for c in cards])
        values = clusters.values_for_simulator(machine) | {
            "slicesPerCard": "4,mthreads=5",
            "slicedCards": [*(f"{maker}:0" for maker in HELD), "nvidia:1"],
            "preloadLibraries": dict.fromkeys(("iluvatar", "thead"), str(machine.preloads)),
            "reclaimAfterSeconds": 2,
            "runtimeClasses": {"mthreads": "mthreads"},
            "labels": {
                "featuresDir": "/run/features.d",
                "reportsDir": str(folder / "reports"),
                "trustedKeys": PUBLIC.read_text(),
            },
            "extraArgs": ["--compat=gpustack", "--interval=2", "--refuse-after=20"],
        }
        yield clusters.install(machine, folder, values)


def slices_of(pod):
    return [r for r in ledger.read(f"{STATE}/ledger.json") if r.notes.get("pod") == pod]


def share_of(node, pod, mib, condition=lambda share: True):
    return node.agent.share(f"default/{pod}", lambda s: s["memoryUsedMiB"] == mib and condition(s))


def is_settled(share):
    return share["absent"].get("coresUtilizationPercent", {}).get("reason") != "no_baseline"


def test_the_node_offers_every_maker_and_no_card_in_mig_mode(node):
    wanted = {f"{maker}.sliced": count for maker, count in UNITS.items()}
    wanted |= {"nvidia.sliced": 8, "nvidia": 3}
    until(lambda: all(allocatable(name) == count for name, count in wanted.items()))
    spec = node.agent.pod["spec"]
    assert not spec["automountServiceAccountToken"] and not spec.get("hostNetwork")
    assert node.agent.get("/metrics", headers={}).status == 401
    for maker, mib in HELD.items():
        special = {"runtimeClassName": "mthreads"} if maker == "mthreads" else {}
        create_pod(maker, container(f"{maker}.sliced", 2, mib), **special)


@pytest.mark.parametrize("maker", HELD)
def test_a_sliced_pod_is_read_back_through_every_surface(node, maker):
    wait_until_holding(maker)
    use, agent = use_of(node, maker), node.agent
    assert use.memory_bytes == HELD[maker] * MIB
    (record,) = until(lambda: slices_of(maker))
    cap = record.plan.memory_limit_bytes
    if maker == "nvidia":  # The image's limiter holds this cap, so the driver knows of none.
        hold = ("simulated-workload", maker, "hold", str((cap >> 20) - HELD[maker]))
        script = f"env -i /usr/bin/{' '.join(hold)} 2>&1 || true"
        assert " returned 2" in kubectl("exec", maker, "--", "timeout", "60", "sh", "-c", script)
        assert record.plan.enforcement == ("preload", "none")  # No preflight has proven pacing.
    else:
        assert cap - 512 * MIB < use.memory_limit_bytes <= cap  # MetaX's runtime keeps a little.
    assert cap == pytest.approx(record.card.memory_total_bytes * 2 / UNITS[maker], rel=0.01)
    share = share_of(node, maker, HELD[maker], is_settled)
    assert (share["mode"], share["memoryTotalMiB"] * MIB) == ("Sliced", cap)
    scrape = agent.scrape(lambda scrape: scrape.find(f"{INSTANCE}memory_used_bytes", pod=maker))
    assert (
        scrape.value(f"{INSTANCE}memory_used_bytes", pod=maker, mode="Sliced") == use.memory_bytes
    )
    assert scrape.value("accelscope_workload_memory_used_bytes", pod=maker) == use.memory_bytes
    theirs = "gpustack_instance_accelerator_memory_used_mib"
    assert scrape.value(theirs, instance_name=maker) == HELD[maker]
    snapshot = agent.snapshot()
    (instance,) = (each for each in snapshot["instances"] if each["name"] == maker)
    assert instance["uid"] == get(f"pod/{maker}")["metadata"]["uid"] == record.notes["pod_uid"]
    assert instance["accelerators"][0]["memoryUsedMiB"] == HELD[maker]
    (seen,) = (each for each in snapshot["accelerators"] if each["id"] == share["id"])
    (part,), (process,) = seen["slices"], seen["processes"]
    assert (part["memoryUsedBytes"], part["owner"]["pod"]) == (use.memory_bytes, maker)
    assert (process["pid"], process["slice"]) == (use.pid, record.name)

    cores = f"{INSTANCE}cores_utilization_ratio"
    assert share["coresUtilizationPercent"] == 0  # A card at 0% proves it on every vendor.
    agent.scrape(lambda scrape: scrape.value(cores, pod=maker) == 0)
    os.kill(use.pid, signal.SIGUSR1)
    busy = until(lambda: use_of(node, maker).sm_percent)
    of_cap = busy / (record.plan.cores_limit_percent or 100)
    working = share_of(node, maker, HELD[maker], lambda share: share["coresUtilizationPercent"])
    assert working["coresUtilizationPercent"] == pytest.approx(100 * of_cap, abs=3)
    scrape = agent.scrape(lambda scrape: scrape.value(cores, pod=maker))
    assert scrape.value(cores, pod=maker) == pytest.approx(of_cap, abs=0.03)


def test_the_capability_gauge_follows_each_entry_point(node):
    """Every pod computes meanwhile."""
    ids = [slices_of(maker)[0].card.id for maker in HELD]

    def refusals(scrape, entry_point):
        found = scrape.find("accelscope_accelerator_process_capability", entry_point=entry_point)
        assert all(sample.value == (sample.labels["reason"] == "") for sample in found)
        ours = [sample.labels for sample in found if sample.labels["id"] in ids]
        assert len(ours) == len(HELD)
        return {labels["manufacturer"]: labels["reason"] for labels in ours if labels["reason"]}

    def expect(entry_point, **reasons):
        node.agent.scrape(lambda scrape: refusals(scrape, entry_point) == reasons)

    def refuse(**calls):
        for maker in HELD:
            symbol, code = calls.get(maker, (None, None))
            fault = {"symbol": symbol, "action": "return", "code": code}
            node.machine.scenario[maker]["faults"] = [fault] if symbol else []
        node.machine.update()

    expect("memory")
    expect("cores", metax="unsupported")  # It measures slices, and no process.
    samples, lists = "*DeviceGetProcess*Utilization*", "*RunningProcess*"
    refuse(
        nvidia=(samples, 3),
        thead=(samples, 4),
        iluvatar=(samples, 4),
        cambricon=("cndevGetProcessUtilization*", 13),
    )
    forbidden = dict.fromkeys(("thead", "iluvatar", "cambricon"), "permission")
    expect("cores", metax="unsupported", nvidia="unsupported", **forbidden)
    expect("memory")
    assert why(share_of(node, "nvidia", HELD["nvidia"]), "coresUtilizationPercent") == "unsupported"
    node.machine.scenario["mthreads"]["tool"] = "fail"
    refuse(
        **dict.fromkeys(("nvidia", "thead", "iluvatar"), (lists, 4)),
        cambricon=("cndevGetProcessInfo", 13),
        metax=("mxSmlGetSingleGpuProcess*", 8),
    )
    expect("memory", nvidia="permission", metax="permission", mthreads="driver_error", **forbidden)
    assert why(share_of(node, "nvidia", None), "memoryUsedMiB") == "permission"
    node.machine.scenario["mthreads"]["tool"] = "present"
    refuse()
    expect("memory")
    for maker in HELD:
        os.kill(use_of(node, maker).pid, signal.SIGUSR2)


@pytest.mark.parametrize("maker", HELD)
def test_crosscheck_holds_a_scheduled_slice_against_the_vendors_tool(node, maker, tmp_path):
    (token := tmp_path / "token").write_text(node.token)
    card_id = share_of(node, maker, HELD[maker])["id"]
    flags = ["--agent", f"http://{node.agent.address}:9479", "--token-file", token]
    flags += ["--instance", f"default/{maker}", "--device", card_id, "--manufacturer", maker]
    flags += ["--no-workload", "--timeout", 60, "--json", "--out", tmp_path / "evidence"]
    done = run(node.machine, "crosscheck", *flags)
    assert done.returncode == (3 if maker == "mthreads" else 0), done.stdout + done.stderr
    rows = json.loads(done.stdout)["rows"]

    def found(figure):
        return [(r["verdict"], r["ours"], r["theirs"]) for r in rows if r["figure"] == figure]

    used = ("agrees", HELD[maker], HELD[maker])
    if maker == "mthreads":  # Its tool is our own source.
        used = ("no_second_source", HELD[maker], None)
    assert found("memoryUsedMiB") == [used] * 3, done.stdout
    cap = slices_of(maker)[0].plan.memory_limit_bytes // MIB
    assert found("memoryTotalMiB") == [("agrees", cap, cap)], done.stdout
    unconfirmed = [r["figure"] for r in rows if r["source"] == "agent" and r["verdict"] != "agrees"]
    # The plugin saw this pod compute. A reader that came later has had no sample from these.
    assert unconfirmed in ([], ["measuresProcessCores"] * (maker in ("iluvatar", "mthreads")))


def test_two_pods_on_one_card_each_show_their_own_use(node):
    user = {"securityContext": {"runAsUser": 1234}}
    create_pod("second", container("nvidia.sliced", 1, 2000, **user))
    wait_until_holding("second")
    os.kill(use_of(node, "second").pid, signal.SIGUSR1)
    second = share_of(node, "second", 2000, lambda share: share["coresUtilizationPercent"])
    first = share_of(node, "nvidia", HELD["nvidia"], lambda s: s["coresUtilizationPercent"] == 0)
    assert first["id"] == second["id"]
    assert first["memoryTotalMiB"] // 2 == second["memoryTotalMiB"]
    assert second["coresUtilizationPercent"] == 100


def test_an_init_container_hands_its_units_on(node):
    init = container("thead.sliced", 2, 0, "init", command=["simulated-workload", "thead"])
    create_pod("staged", container("thead.sliced", 1, 77), initContainers=[init])
    wait_until_holding("staged")
    assert float(kubectl("logs", "staged", "--container=init").split()[-1]) == 500  # Half a card.
    first, staged = share_of(node, "thead", HELD["thead"]), share_of(node, "staged", 77)
    assert first["memoryTotalMiB"] // 2 == staged["memoryTotalMiB"]


def test_a_pod_that_does_not_fit_stays_pending_until_a_deleted_ones_slice_is_gone(node):
    create_pod("large", container("cambricon.sliced", 3, 100))
    (condition,) = until(lambda: status("large").get("conditions"))
    assert "Insufficient accelscope.io/cambricon.sliced" in condition["message"]
    assert status("large")["phase"] == "Pending"
    gone = [slices_of(maker)[0] for maker in ("metax", "hygon", "cambricon")]
    assert len(node.machine.driver_slices("metax")) == 1
    kubectl("delete", "pod", "metax", "hygon", "cambricon", "staged")
    until(lambda: not {r.tag for r in gone} & {r.tag for r in ledger.read(f"{STATE}/ledger.json")})
    assert node.machine.driver_slices("metax") == []
    for record in gone:
        assert not (STATE / "slices" / record.tag).exists()
        assert not list(Path("/run/cdi").glob(f"*{record.name}*"))
    until(lambda: node.agent.get("/instances/default/metax/metrics").status == 404)
    wait_until_holding("large")
    assert [each["cores_percent"] for each in node.machine.driver_slices("cambricon")] == [75]


def test_a_pod_leaves_the_card_that_fits_only_its_init_container(node):
    """One card has a unit left, and the other is empty."""
    init = container("nvidia.sliced", 1, 0, "init", command=["true"])
    create_pod("most", container("nvidia.sliced", 3, 100), initContainers=[init])
    wait_until_holding("most")
    assert share_of(node, "most", 100)["id"] != share_of(node, "second", 2000)["id"]


def test_a_deployment_that_fits_no_single_card_fails_one_pod_and_then_waits(node):
    """Each card has a unit left, so the scheduler sees two."""
    template = {
        "metadata": {"labels": {"app": "spread"}},
        "spec": {"containers": [container("nvidia.sliced", 2, 100)]},
    }
    spec = {"selector": {"matchLabels": {"app": "spread"}}, "template": template}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "spread"}}
    kubectl("create", "--filename=-", given=json.dumps(deployment | {"spec": spec}))

    def statuses():
        return [pod["status"] for pod in get("pods", "--selector=app=spread")["items"]]

    until(lambda: "Insufficient accelscope.io/nvidia.sliced" in json.dumps(statuses()))
    (failed,) = (each for each in statuses() if each["phase"] == "Failed")
    assert failed["reason"] == "UnexpectedAdmissionError"
    assert "1 of nvidia:0 and 1 of nvidia:1" in failed["message"]
    kubectl("delete", "deployment", "spread")


def test_a_whole_card_is_exclusive_with_or_without_a_process(node):
    create_pod("whole", container("nvidia", 1, 50_000))
    create_pod("idle", container("nvidia", 1, 0, command=["sleep", "infinity"]))
    wait_until_holding("whole")
    for pod, mib in (("whole", 50_000), ("idle", 0)):
        share = share_of(node, pod, mib)
        assert (share["mode"], share["memoryTotalMiB"]) == ("Exclusive", 81559)
    assert use_of(node, "whole").memory_limit_bytes is None


def test_prometheus_shows_a_sliced_pod_on_the_dashboard(node):
    """With the PodMonitor's relabelings, after the labels that its operator gives a target."""
    rendered = helm("template", **node.values, podMonitor={"enabled": True})
    (monitor,) = (d for d in yaml.safe_load_all(rendered) if d and d["kind"] == "PodMonitor")
    pod, (endpoint,) = node.agent.pod, monitor["spec"]["podMetricsEndpoints"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert endpoint["port"] == pod["spec"]["containers"][0]["ports"][0]["name"]
    assert endpoint["authorization"]["credentials"] == {"name": "accelscope-token", "key": "token"}
    rules = json.dumps(endpoint["relabelings"]).replace("Label", "_label")
    labels = {"namespace": "accelscope", "pod": "p", "__meta_kubernetes_pod_node_name": "node"}
    job = {
        "job_name": "accelscope",
        "scrape_interval": "2s",
        "authorization": {"credentials": node.token},
        "static_configs": [{"targets": [f"{node.agent.address}:9479"], "labels": labels}],
        "relabel_configs": json.loads(rules),
    }
    (node.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    panels = json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"]
    (panel,) = (each for each in panels if each["title"] == "Pod memory, % of cap")
    query = panel["targets"][0]["expr"].replace("$instance", "node").replace("$card", ".*")

    def series():
        try:
            with urlopen(f"http://127.0.0.1:9090/api/v1/query?{urlencode({'query': query})}") as r:
                found = json.load(r)["data"]["result"]
        except OSError:
            return None
        return [each for each in found if each["metric"]["pod"] == "second"]

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--log.level=error"]
    command = ["prometheus", *flags, "--web.listen-address=127.0.0.1:9090"]
    with subprocess.Popen(command, cwd=node.folder) as prometheus:
        try:
            (found,) = until(series)
        finally:
            prometheus.kill()
    assert (found["metric"]["namespace"], found["metric"]["mode"]) == ("default", "Sliced")
    assert float(found["value"][1]) == pytest.approx(2000 / (81559 // 4))


def test_restarting_the_kubelet_or_the_plugin_loses_nothing(node):
    pods = {"second": 2000, "large": 100, "mthreads": HELD["mthreads"], "whole": 50_000}

    def state():
        return {pod: (use_of(node, pod).pid, until(lambda p=pod: slices_of(p))) for pod in pods}

    def registrations():
        log = kubectl("logs", "-naccelscope", node.agent.pod["metadata"]["name"])
        return log.count("registered accelscope.io/metax.sliced")

    before, count = state(), registrations()
    os.kill(int(Path("/run/kubelet.pid").read_text()), signal.SIGTERM)
    until(lambda: Path("/var/log/kubelet.log").read_text().count("Started kubelet") == 2)
    until(lambda: subprocess.run(["kubectl", "logs", "whole"], capture_output=True).returncode == 0)
    until(lambda: registrations() > count)
    create_pod("after-kubelet", container("metax.sliced", 1, 64))
    wait_until_holding("after-kubelet")
    assert state() == before

    # The next test looks at what the other changes do.
    (libraries := DRIVER_ROOT / "usr/lib64").mkdir(parents=True)
    subprocess.run(["mount", "--bind", "--make-shared", DRIVER_ROOT, DRIVER_ROOT], check=True)
    subprocess.run(["mount", "--bind", node.machine.folder / "lib", libraries], check=True)
    node.values["driver"]["root"] = str(DRIVER_ROOT)
    node.values["slicesPerCard"] += ",thead=8"
    node.values["resourceNames"] = {"nvidia": GPU}
    helm("upgrade", **node.values | {"privileged": "auto"})
    until(lambda: (pod := clusters.plugin_pod()) and pod["spec"] != node.agent.pod["spec"])
    node.agent = PodAgent(node.token)
    assert node.agent.pod["spec"]["containers"][0]["securityContext"]["privileged"]
    create_pod("after-plugin", container("metax.sliced", 2, 64))
    wait_until_holding("after-plugin")
    for pod, mib in pods.items():
        share_of(node, pod, mib)
    assert state() == before


def test_pods_from_before_the_values_changed_are_counted_once(node):
    """Half of the T-Head card, and two of the three whole cards, were given out before."""
    create_pod("eighths", container("thead.sliced", 4, 64))
    create_pod("renamed", container("nvidia", 1, 64, resources={"limits": {GPU: 1}}))
    wait_until_holding("eighths")
    wait_until_holding("renamed")
    assert allocatable("thead.sliced") == 2 + 4
    cards = {share_of(node, *held)["id"] for held in (("renamed", 64), ("idle", 0))}
    assert len(cards | {share_of(node, "whole", 50_000)["id"]}) == 3
    (record,) = until(lambda: slices_of("renamed"))
    (spec,) = Path("/run/cdi").glob(f"*{record.name}.json")
    assert f'"{DRIVER_ROOT}/usr/lib64/libcuda' in spec.read_text()


def test_a_container_that_restarts_finds_its_slice(node):
    (record,), old = slices_of("large"), use_of(node, "large").pid
    os.kill(old, signal.SIGKILL)
    until(lambda: [u for u in node.machine.uses() if u.vendor == "cambricon" and u.pid != old])
    assert slices_of("large") == [record]


def test_the_preflight_job_and_a_report_give_labels_that_kubernetes_takes(node):
    def labels():
        lines = Path("/run/features.d/accelscope").read_text().splitlines()
        return [line for line in lines if not line.startswith("#")]

    preflight = {"nodes": ["node"], "extraArgs": ["--manufacturer=hygon"]}
    helm("upgrade", **node.values | {"privileged": "auto", "preflight": preflight})
    conditions = until(lambda: get("jobs", "-naccelscope")["items"][0]["status"].get("conditions"))
    print(kubectl("logs", "-naccelscope", "--tail=50", "-lapp.kubernetes.io/component=preflight"))
    assert conditions[0]["type"] in ("SuccessCriteriaMet", "Complete")
    until(lambda: "accelscope.io/hygon.preflight-depth=measured" in labels())
    kubectl("label", "node/node", *labels())
    wanted = "accelscope.io/nvidia.count=5,accelscope.io/nvidia.tops-bf16>600"
    assert get("nodes", f"--selector={wanted}")["items"]


def test_a_lost_card_leaves_the_allocatable_count(node):
    node.machine.scenario["nvidia"]["cards"][1]["lost"] = True
    node.machine.update()
    until(lambda: allocatable("nvidia.sliced") == 4)
    assert get("node/node")["status"]["allocatable"][GPU] == "1"
    assert get("node/node")["status"]["capacity"]["accelscope.io/nvidia.sliced"] == "8"


def test_watch_mode_reports_the_pods_of_another_vendors_plugin(node):
    """The pods of our own plugin keep their cards after it has gone, and are reported too."""
    card_id, cards = share_of(node, "idle", 0)["id"], node.machine.scenario["nvidia"]["cards"]
    cards[1]["lost"] = False
    node.machine.update()
    kubectl("delete", "pod", "renamed", "most")
    kubectl("create", "secret", "generic", "own", "-naccelscope", f"--from-literal=token={TOKEN}")
    helm(
        "upgrade",
        **{key: node.values[key] for key in ("image", "host", "env")},
        driver={"root": str(DRIVER_ROOT)},
        tokenSecret="own",
        mode="watch",
        privileged=False,
        extraArgs=["--compat=dcgm"],
    )
    until(
        lambda: (pod := clusters.plugin_pod()) and "serve" in pod["spec"]["containers"][0]["args"]
    )
    agent, used = PodAgent(TOKEN), "DCGM_FI_DEV_FB_USED"
    scrape = agent.scrape(lambda s: s.find(used, pod="idle") and s.find(used, pod="whole"))
    assert scrape.value(used, UUID=card_id, namespace="default", pod="idle", container="main") == 0
    assert scrape.value(used, pod="whole") >= 50_000
    second = agent.share("default/second", lambda s: s["memoryUsedMiB"] == 2000)  # Another user's.
    (empty,) = (index for index in (0, 1) if cards[index]["uuid"] != second["id"])

    held = {each.labels["UUID"] for pod in ("idle", "whole") for each in scrape.find(used, pod=pod)}
    (spare,) = {each["uuid"] for each in cards[2:5]} - held
    with other_plugin(GPU, [spare, str(empty)]):
        until(lambda: get("node/node")["status"]["allocatable"][GPU] == "2")
        asks = {"command": ["sleep", "infinity"], "resources": {"limits": {GPU: 2}}}
        create_pod("theirs", container("nvidia", 0, 0, **asks))
        scrape = agent.scrape(lambda scrape: len(scrape.find(used, pod="theirs")) == 2)
        shares = agent.json("/instances/default/theirs/metrics")["accelerators"]
    assert [(each["id"], each["memoryUsedMiB"]) for each in shares] == [
        (cards[empty]["uuid"], 0),
        (spare, 0),
    ]
    assert allocatable("nvidia.sliced") == 0


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": ""}, "set image"),
        ({"slicesPercard": 4}, "slicesPercard"),
        ({"driver": {"libraryFolders": ["/usr/lib/x86_64-linux-gnu"]}}, "would cover the image's"),
        ({"preloadLibraries": {"nvidia": "/usr/lib64/libvgpu.so"}}, "would cover the image's"),
        ({"preloadLibraries": {"nvidia": "/opt/libvgpu.so"}}, "would cover the image's"),
        ({"preloadLibraries": {"nvidia": "/opt/accelscope/libvgpu.so"}}, "would cover the image's"),
        ({"driver": {"otherPaths": ["/usr/local/"]}}, "would cover the image's"),
        ({"labels": {"reportsDir": "/reports"}}, "needs labels.trustedKeys"),
        ({"allowAnonymous": True, "tokenSecret": "own"}, "not both"),
        ({"mode": "watch", "slicesPerCard": 4}, "need mode: device-plugin"),
        ({"mode": "watch", "resourceNames": {"nvidia": GPU}}, "needs mode: device-plugin"),
        ({"resourceNames": {"nvidia": "gpu"}}, "resourceNames"),
        ({"updateStrategy": {"rollingUpdate": {"maxSurge": 1}}}, "maxSurge needs mode: watch"),
        ({"podLabels": {"app.kubernetes.io/name": "x"}}, "the chart sets"),
    ],
)
def test_the_chart_refuses_values_that_cannot_work(values, words):
    with pytest.raises(AssertionError, match=words):
        helm("template", **{"image": "i", **values})


def test_the_chart_gives_the_agent_its_receivers_from_a_secret():
    assert "notify" not in helm("template", image="i")
    rendered = helm("template", image="i", notifySecret="ops")
    for line in ("--notify-file=/notify/urls", "mountPath: /notify", 'secretName: "ops"'):
        assert line in rendered


def test_the_chart_mounts_a_path_once_and_makes_no_folder_of_a_missing_file():
    files = ["/usr/bin/nvidia-smi", "/usr/lib64/libnvidia-ml.so.1"]
    values = {
        "driver": {"otherPaths": files, "libraryFolders": ["/opt/hami/"]},
        "preloadLibraries": {"nvidia": "/opt/hami/libvgpu.so", "amd": f"{STATE}/libvrocm.so"},
    }
    _, daemons = filter(None, yaml.safe_load_all(helm("template", image="i", **values)))
    spec = daemons["spec"]["template"]["spec"]
    paths = [volume["hostPath"] for volume in spec["volumes"] if "hostPath" in volume]
    assert [each["path"] for each in paths if each["type"] == "File"] == files
    assert len({os.path.normpath(each["path"]) for each in paths}) == len(paths)


def test_the_chart_can_run_the_agent_alone_with_the_kubelets_list_of_pods():
    rendered = helm(
        "template", image="i", mode="watch", allowAnonymous=True, extraArgs=["--compat", "dcgm"]
    )
    (daemons,) = filter(None, yaml.safe_load_all(rendered))
    (container,) = daemons["spec"]["template"]["spec"]["containers"]
    socket = "--pod-resources-socket=/kubelet/pod-resources/kubelet.sock"
    assert container["args"] == ["serve", "--listen=:9479", socket, "--compat", "dcgm"]
    mounts = {mount["mountPath"] for mount in container["volumeMounts"]}
    assert "/kubelet/pod-resources" in mounts
    writable = {each["mountPath"] for each in container["volumeMounts"] if not each.get("readOnly")}
    assert writable == {"/host", "/tmp", str(STATE)}  # The first two are empty folders of its own.
    assert mounts.isdisjoint({"/kubelet/device-plugins", "/features", "/var/run/cdi"})


def test_the_usual_values_reach_the_api_server():
    term = {"matchExpressions": [{"key": "accelerator", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    variable = {"name": "NODE", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}
    rendered = helm(
        "template",
        image="i",
        allowAnonymous=True,
        affinity={"nodeAffinity": required},
        podAnnotations={"prometheus.io/port": 9479000, "prometheus.io/scrape": True},
        podLabels={"team": "ml"},
        annotations={"note": "a: b"},
        updateStrategy={"type": "OnDelete"},
        minReadySeconds=7,
        extraEnv=[variable],
        extraVolumes=[{"name": "tls", "secret": {"secretName": "tls"}}],
        extraVolumeMounts=[{"name": "tls", "mountPath": "/tls"}],
    )
    made = json.loads(kubectl("create", "--dry-run=server", "-ojson", "-f-", given=rendered))
    spec, pod = made["spec"], made["spec"]["template"]
    assert (spec["updateStrategy"], spec["minReadySeconds"]) == ({"type": "OnDelete"}, 7)
    assert made["metadata"]["annotations"]["note"] == "a: b"
    assert list(pod["metadata"]["annotations"].values()) == ["9479000", "true"]
    assert pod["metadata"]["labels"]["team"] == "ml"
    assert pod["spec"]["affinity"] == {"nodeAffinity": required}
    (main,) = pod["spec"]["containers"]
    assert variable in main["env"] and main["volumeMounts"][-1]["mountPath"] == "/tls"


@pytest.mark.parametrize("page", ["kubernetes.md", "kubernetes-migration.md"])
def test_the_manuals_values_and_pods_are_taken_by_the_api_server(page):
    blocks = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/guides" / page).read_text())
    assert blocks
    for block in map(textwrap.dedent, blocks):
        if "kind" not in (values := yaml.safe_load(block)):
            block = helm("template", **{"image": "i"} | values | {"podMonitor": {"enabled": False}})
        assert "created" in kubectl("create", "--dry-run=server", "--filename=-", given=block)
