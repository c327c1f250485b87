"""The chart's dra mode on real kubelets, with simulated drivers. test_dra_cluster.py runs it."""

import json
import os
import random
import re
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
import yaml

import clusters
import nodes
from accelscope.kubernetes.dra.quantities import amount_of
from accelscope.model.units import utc_text
from accelscope.slicing import ledger
from accelscope.vendors.catalog import VENDORS
from clusters import (
    PodAgent,
    account_for_a_failure,  # noqa: F401
    add_to_the_node,
    get,
    helm,
    kubectl,
    status,
    until,
    use_of,
    wait_until_holding,
)
from reports.samples import PUBLIC, card, edit, write_run
from support import ACCELSCOPE, GIB, MIB, ROOT, environment, run

# What each vendor's pod asks for, and the cap in MiB that the vendor's steps make of it.
ASKED = {
    "cambricon": ("5000Mi", 5120),
    "iluvatar": ("3G", 2862),
    "metax": ("5000Mi", 5120),
    "mthreads": ("9Gi", 16384),
    "hygon": ("4Gi", 4096),
    "thead": ("7001Mi", 7001),
    "nvidia": ("6Gi", 6144),
}
HELD_MIB, CARD_MIB = 300, 81559
LEDGER, AUDIT = "/var/lib/accelscope/ledger.json", Path("/var/log/audit.log")
ACCOUNT = "system:serviceaccount:accelscope:accelscope"
ATTRIBUTES = 'device.attributes["accelscope.io"]'
EXAMPLES = ROOT / "deploy/claims"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("m")
    sections = {vendor: {"cards": [{}]} for vendor in ASKED} | {"amd": {"cards": [{}, {}]}}
    sections["ascend"] = {"cards": [{}]}
    sections["mthreads"]["cards"] = [{"sgpu_policy": 1}]
    sections["nvidia"]["cards"] = [{}, {}, {}, {"mig_instances": [{}, {}]}]
    audit_the_driver(folder)
    with nodes.machine(folder, **sections) as machine:
        clusters.prepare_the_node(machine, folder)
        write_reports(folder / "reports", machine.scenario["nvidia"]["cards"], 300.0)
        values = values_for(machine, "node", folder / "reports") | {
            "preloadLibraries": dict.fromkeys(
                ("ascend", "iluvatar", "thead"), str(machine.preloads)
            ),
            "runtimeClasses": {"mthreads": "mthreads"},
        }
        values["dra"]["extendedResources"] = {"nvidia": "nvidia.com/gpu"}
        until(api_is_ready)
        yield clusters.install(machine, folder, values)


def audit_the_driver(folder):
    rules = [{"level": "Metadata", "users": [ACCOUNT]}, {"level": "None"}]
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
    (folder / "audit.json").write_text(json.dumps(policy))
    with open("/run/kube-apiserver.flags", "a") as flags:
        flags.write(f"--audit-policy-file={folder}/audit.json --audit-log-path={AUDIT}\n")
    restart("kube-apiserver")


def values_for(machine, name, reports):
    return clusters.values_for_simulator(machine) | {
        "mode": "dra",
        "dra": {"reportsDir": str(reports), "trustedKeys": PUBLIC.read_text()},
        "nodeSelector": {"kubernetes.io/hostname": name},
        "extraArgs": ["--compat=dcgm", "--interval=2"],
        "resources": {"requests": {"cpu": "500m"}},
    }


def write_reports(folder, simulated, *rates):
    """Writes one signed run, in which the first cards have these Bf16 rates."""
    pairs = zip(simulated, rates, strict=False)
    cards = [card(each["address"], {"Bf16": rate}, each["uuid"]) for each, rate in pairs]
    return write_run(folder, cards=cards, probed_at=utc_text(time.time() - 3600))


def restart(program):
    os.kill(int(Path(f"/run/{program}.pid").read_text()), signal.SIGKILL)


def api_is_ready():
    return not subprocess.run(["kubectl", "get", "--raw=/readyz"], capture_output=True).returncode


def calls():
    """Counts the driver's calls so far, by verb, resource and status."""
    events = map(json.loads, AUDIT.read_text().rpartition("\n")[0].splitlines())
    return Counter(
        (each["verb"], each["objectRef"]["resource"], each["responseStatus"]["code"])
        for each in events
        if "objectRef" in each
        and each["stage"] == ("ResponseStarted" if each["verb"] == "watch" else "ResponseComplete")
    )


def slices(name="node"):
    return get("resourceslices", f"--field-selector=spec.nodeName={name}")["items"]


def devices(name="node"):
    """The published devices without the placeholders, by VENDOR:INDEX or a MIG instance's UUID."""
    found = {}
    for device in (d for each in slices(name) for d in each["spec"]["devices"]):
        known = {k: next(iter(v.values())) for k, v in device.get("attributes", {}).items()}
        if known:
            label = f"{known['manufacturer']}:{known['index']}"
            found[label if known["kind"] == "card" else known["uuid"]] = device | known
    return found


def request(vendor, where=None, name="gpu", count=1, **sizes):
    exactly = {"deviceClassName": f"{vendor}.accelscope.io", "count": count}
    if sizes:
        exactly["capacity"] = {"requests": sizes}
    if where:
        exactly["selectors"] = [{"cel": {"expression": f"{ATTRIBUTES}.{where}"}}]
    return {"name": name, "exactly": exactly}


def container(name="main", command=("sleep", "infinity"), **claim):
    resources = {"claims": [{"name": "own", **claim}]}
    return {
        "name": name,
        "image": clusters.WORKLOAD_IMAGE,
        "command": command,
        "resources": resources,
    }


def holding(vendor):
    return [container(command=["simulated-workload", vendor, "hold", str(HELD_MIB)])]


def pod_document(name, **spec):
    spec = {"containers": [container()], "terminationGracePeriodSeconds": 0, **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def pod(name, *requests, **spec):
    """A pod, and a template for its claim."""
    template = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": name},
        "spec": {"spec": {"devices": {"requests": requests}}},
    }
    return [template, from_template(name, name, **spec)]


def from_template(name, template, **spec):
    claims = [{"name": "own", "resourceClaimTemplateName": template}]
    return pod_document(
        name, **{"resourceClaims": claims, "terminationGracePeriodSeconds": 1} | spec
    )


def create(*documents):
    kubectl("create", "--filename=-", given=yaml.safe_dump_all(json.loads(json.dumps(documents))))


def delete(*pods):
    kubectl("delete", "pod", *pods)
    until(lambda: not any(map(records_of, pods)))


def records_of(name):
    return [each for each in ledger.read(LEDGER) if each.notes.get("pod") == name]


def wait_until_running(*pods):
    for name in pods:
        until(lambda name=name: status(name)["phase"] != "Pending")
        assert status(name)["phase"] == "Running", status(name)


def is_unschedulable(found):
    return any(each.get("reason") == "Unschedulable" for each in found.get("conditions", ()))


def wait_for_event(name, text):
    selector = f"--field-selector=involvedObject.name={name}"
    until(lambda: any(text in each["message"] for each in get("events", selector)["items"]))


def inside(name, script, *flags):
    return kubectl("exec", name, *flags, "--", "sh", "-c", script)


def cap_inside(name, *flags):
    return json.loads(inside(name, "cat /etc/accelscope/slices/*/slice.json", *flags))


def driver_log():
    return kubectl("logs", "-naccelscope", until(clusters.plugin_pod)["metadata"]["name"])


def test_the_node_publishes_every_card_and_mig_instance(node):
    cards = {f"{vendor.name}:0" for vendor in VENDORS} | {"nvidia:1", "nvidia:2", "amd:1"}
    # The driver is ready without a card whose first reading is slow.
    found = until(lambda: len(published := devices()) >= len(cards) + 2 and published)
    assert {label for label, each in found.items() if each["kind"] == "card"} == cards
    assert [each["profile"] for each in found.values() if each["kind"] == "mig"] == ["1g.10gb"] * 2
    assert all(found[label]["sliceable"] for label in cards), driver_log()
    assert found["nvidia:0"]["topsBf16"] == 300 and "topsBf16" not in found["nvidia:1"]
    print("calls at the start:", calls(), "bytes:", [len(json.dumps(each)) for each in slices()])
    for vendor, (asked, _) in ASKED.items():
        special = {"runtimeClassName": "mthreads"} if vendor == "mthreads" else {}
        where = "index == 2" if vendor == "nvidia" else None
        wanted = request(vendor, where, memory=asked, cores="25")
        create(*pod(vendor, wanted, containers=holding(vendor), **special))


@pytest.mark.parametrize("vendor", ASKED)
def test_a_sized_claim_is_capped_and_read_back_through_every_surface(node, vendor):
    read_back(node, vendor, ASKED[vendor][1])


def read_back(node, vendor, cap):
    wait_until_holding(vendor)
    use, agent = use_of(node, vendor), node.agent
    if vendor == "nvidia":  # The limiter holds this cap, so the driver knows of none.
        script = f"timeout 60 simulated-workload nvidia hold {cap - HELD_MIB} 2>&1 || true"
        assert " returned 2" in inside(vendor, script)
    else:
        assert (cap - 512) * MIB < use.memory_limit_bytes <= cap * MIB
    (record,) = until(lambda: [r for r in records_of(vendor) if "container" in r.notes])
    assert (record.plan.memory_limit_bytes, record.plan.cores_limit_percent) == (cap * MIB, 25)
    share = agent.share(f"default/{vendor}", lambda share: share["memoryUsedMiB"] == HELD_MIB)
    assert (share["mode"], share["memoryTotalMiB"]) == ("Sliced", cap)
    used, total = (f"accelscope_instance_memory_{name}_bytes" for name in ("used", "total"))
    scrape = agent.scrape(lambda scrape: scrape.value(used, pod=vendor) == HELD_MIB * MIB)
    assert scrape.value(total, pod=vendor, mode="Sliced") == cap * MIB
    snapshot = agent.snapshot()
    (instance,) = (each for each in snapshot["instances"] if each["name"] == vendor)
    assert instance["uid"] == get(f"pod/{vendor}")["metadata"]["uid"] == record.notes["pod_uid"]
    (seen,) = (each for each in snapshot["accelerators"] if each["id"] == share["id"])
    (part,) = seen["slices"]
    assert (part["owner"]["pod"], part["memoryLimitBytes"]) == (vendor, cap * MIB)


def test_the_usage_history_has_the_pods_and_their_caps(node):
    def pods():
        report = node.agent.json("/history/usage?by=pod") or {}
        return {row["name"] for row in report.get("rows", ()) if row["heldSeconds"]}

    def caps():
        past = node.agent.json(f"/history/snapshot?at={int(time.time()) - 2}") or {}
        parts = (part for each in past.get("accelerators", ()) for part in each["slices"] or ())
        return {part["owner"]["pod"]: part["memoryLimitBytes"] // MIB for part in parts}

    until(lambda: pods() >= {f"default/{vendor}" for vendor in ASKED})
    until(lambda: caps() == {vendor: cap for vendor, (_, cap) in ASKED.items()})


def test_an_ascend_claim_is_capped_and_read_back_too(node):
    add_to_the_node(node.machine, "/usr/local")
    wanted = request("ascend", memory="4097Mi", cores="25")
    create(*pod("ascend", wanted, containers=holding("ascend")))
    read_back(node, "ascend", 4097)
    delete("ascend")


def test_claims_of_random_sizes_fill_two_cards_and_the_rest_wait_through_an_upgrade(node):
    sizes = {f"r{n}": random.Random(n).randrange(1024, 20480) for n in range(24)}
    assert sum(sizes.values()) > 2 * CARD_MIB

    def settled():
        """The running pods and the waiting ones, once no waiting one would fit."""
        kept = (p for p in get("pods")["items"] if "deletionTimestamp" not in p["metadata"])
        pods = {p["metadata"]["name"]: p["status"] for p in kept if p["metadata"]["name"] in sizes}
        assert all(found["phase"] in ("Pending", "Running") for found in pods.values()), pods
        taken = Counter()
        for record in (r for r in ledger.read(LEDGER) if r.notes["pod"] in sizes):
            assert record.plan.memory_limit_bytes == sizes[record.notes["pod"]] * MIB
            taken[record.card.id] += record.plan.memory_limit_bytes // MIB
        assert max(taken.values(), default=0) <= CARD_MIB
        running = [name for name, found in pods.items() if found["phase"] == "Running"]
        waiting = [name for name, found in pods.items() if is_unschedulable(found)]
        is_full = len(taken) == 2 and all(
            sizes[n] > CARD_MIB - min(taken.values()) for n in waiting
        )
        is_settled = len(running) + len(waiting) == len(pods) and (is_full or not waiting)
        return is_settled and (running, waiting, taken)

    before = calls()
    wanted = {name: request("nvidia", "index < 2", memory=f"{n}Mi") for name, n in sizes.items()}
    create(*(each for name in sizes for each in pod(name, wanted[name])))
    running, waiting, taken = until(settled)
    print(f"{len(running)} ran on {taken}, with the calls", calls() - before)
    assert waiting and cap_inside(running[0])["memoryLimitBytes"] == sizes[running[0]] * MIB
    assert "refused" not in driver_log()
    assert ("update", "resourceslices", 200) not in calls() - before

    before, old = calls(), node.agent.pod["metadata"]["uid"]
    kept = {name: records_of(name) for name in ASKED}
    helm("upgrade", **node.values | {"privileged": "auto"})
    kubectl("delete", "pod", "--wait=false", *running)
    until(lambda: (found := clusters.plugin_pod()) and found["metadata"]["uid"] != old)
    node.agent = PodAgent(node.token)
    until(lambda: (now := settled()) and sorted(now[0]) == sorted(waiting))
    print("calls for an upgrade:", calls() - before)
    assert {name: records_of(name) for name in ASKED} == kept
    for name in ASKED:
        assert [each["restartCount"] for each in status(name)["containerStatuses"]] == [0]
    delete(*waiting)


def test_a_claim_with_no_size_and_an_extended_resource_get_whole_cards(node):
    plain = container(command=["sleep", "infinity"]) | {
        "resources": {"limits": {"nvidia.com/gpu": 1}}
    }
    create(
        pod_document("unchanged", containers=[plain], terminationGracePeriodSeconds=1),
        *pod("whole", request("nvidia")),
        *pod("pair", request("amd", count=2)),
    )
    wait_until_running("unchanged", "whole", "pair")
    for name in ("unchanged", "whole"):
        share = node.agent.share(f"default/{name}", lambda share: share["memoryUsedMiB"] == 0)
        assert (share["mode"], share["memoryTotalMiB"]) == ("Exclusive", CARD_MIB)
        assert len(inside(name, "ls /dev/nvidia[0-9]*").split()) == 1
    own = records_of("whole")[0].card.id
    node.agent.scrape(lambda scrape: scrape.find("DCGM_FI_DEV_FB_USED", UUID=own, pod="whole"))
    assert len(set(inside("pair", "echo $ROCR_VISIBLE_DEVICES").strip().split(","))) == 2
    create(*pod("late", request("nvidia", "index < 2", memory="1Gi")))
    until(lambda: is_unschedulable(status("late")))
    delete("whole", "unchanged", "pair")
    wait_until_running("late")
    delete("late")


def test_several_devices_get_their_own_caps_or_a_refusal_and_never_crash_the_scheduler(node):
    scheduler = Path("/run/kube-scheduler.pid").read_text()
    two = [request("nvidia", name=name, memory=size) for name, size in (("a", "2Gi"), ("b", "3Gi"))]
    apart = [container("main", request="a"), container("other", request="b")]
    claims = [{"name": name, "resourceClaimTemplateName": "clash"} for name in ("own", "more")]
    both = container() | {"resources": {"claims": [{"name": "own"}, {"name": "more"}]}}
    create(
        *pod("apart", *two, containers=apart),
        *pod("together", *two),
        *pod("most", request("nvidia", count=32, memory="512Mi")),
        *pod("too-many", request("mig", count=3)),
        *pod("clash", request("amd"), resourceClaims=claims, containers=[both]),
    )
    wait_until_running("apart")
    caps = [cap_inside("apart", "-c", name)["memoryLimitBytes"] for name in ("main", "other")]
    assert caps == [2 * GIB, 3 * GIB]
    wait_for_event("together", "accelscope: the slice")
    wait_for_event("most", "has 32 devices with a size")
    wait_for_event("clash", "two claims of this container set ROCR_VISIBLE_DEVICES")
    until(lambda: is_unschedulable(status("too-many")))
    assert Path("/run/kube-scheduler.pid").read_text() == scheduler
    delete("apart", "together", "most", "too-many", "clash")


def test_the_examples_run_and_a_mig_instance_comes_with_its_own_nodes(node):
    for path in EXAMPLES.iterdir():
        text = path.read_text().replace("IMAGE", clusters.WORKLOAD_IMAGE)
        documents = list(yaml.safe_load_all(text))
        for each in documents[1:]:
            each["spec"]["terminationGracePeriodSeconds"] = 1
        create(*documents)
    create(from_template("mig", "small-mig"))
    wait_until_running("mig", "small-slice")
    cap = cap_inside("small-slice")
    assert (cap["memoryLimitBytes"], cap["coresLimitPercent"]) == (8 * GIB, 25)
    assert len(inside("mig", "ls /dev/nvidia-caps").split()) == 2
    minor = node.machine.scenario["nvidia"]["cards"][3]["minor"]
    assert inside("mig", "ls /dev/nvidia[0-9]*").split() == [f"/dev/nvidia{minor}"]
    node.agent.share("default/mig", lambda share: share["memoryTotalMiB"] == 9984)
    delete("small-slice")


def test_what_a_user_holds_is_not_offered_and_a_faulty_card_is_tainted(node):
    def left(label):
        device = devices().get(label)
        return device and amount_of(device["capacity"]["memory"]["value"]) // MIB

    flags = ["--device=nvidia:0", "--memory=70GiB"]
    made = run(node.machine, "slice", "create", "mine", *flags)
    assert made.returncode == 0, made.stderr
    job = [*ACCELSCOPE, "run", "--device=nvidia:1", "--memory=72GiB", "--", "sleep", "600"]
    with subprocess.Popen(job, env=environment(node.machine)) as running:
        try:
            until(lambda: (left("nvidia:0"), left("nvidia:1")) == (9879, 7831))
            create(
                *pod("large", request("nvidia", "index == 0", memory="20Gi")),
                *pod("no-size", request("nvidia", "index < 2")),
            )
            until(lambda: is_unschedulable(status("large")) and is_unschedulable(status("no-size")))
            delete("no-size")
        finally:
            running.terminate()
    assert run(node.machine, "slice", "release", "mine").returncode == 0
    wait_until_running("large")

    node.machine.scenario["nvidia"]["cards"][1]["remapped_failed"] = 1
    before = calls()
    node.machine.update()
    until(lambda: "taints" in devices()["nvidia:1"])
    print("calls for a fault:", calls() - before)
    create(*pod("unlucky", request("nvidia", "index == 1", memory="1Gi")))
    until(lambda: is_unschedulable(status("unlucky")))
    delete("unlucky", "large")


def test_a_kubelets_restart_and_the_loss_of_run_leave_every_claim_usable(node):
    pods = ("nvidia", "cambricon", "mig")
    tags = {each.tag for name in ASKED for each in records_of(name)}
    names = {each["metadata"]["name"] for each in slices()}
    old, before = {each["metadata"]["uid"] for each in slices()}, calls()
    restart("kubelet")
    until(lambda: len({each["metadata"]["uid"] for each in slices()} - old) == len(names))
    print("calls for a kubelet's restart:", calls() - before)

    files = sorted(Path("/run/cdi").iterdir())
    for path in files:
        path.unlink()
    pids = [use_of(node, name).pid for name in pods[:2]]
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    until(lambda: sorted(Path("/run/cdi").iterdir()) == files)
    until(
        lambda: (
            {"nvidia", "cambricon"} <= {u.vendor for u in node.machine.uses() if u.pid not in pids}
        )
    )
    assert use_of(node, "cambricon").memory_limit_bytes == ASKED["cambricon"][1] * MIB
    assert {each.tag for name in ASKED for each in records_of(name)} == tags
    delete(*ASKED, "mig")
    until(lambda: not list(Path("/run/cdi").iterdir()))
    assert node.machine.driver_slices("metax") == node.machine.driver_slices("cambricon") == []


def test_a_selector_picks_the_faster_card_of_a_second_node_by_its_signed_report(node):
    cards = [{"uuid": f"GPU-00000000-0000-0000-0000-00000000000{n}"} for n in (1, 2)]
    with nodes.machine(node.folder / "second", nvidia={"cards": cards}) as machine:
        fast, _ = simulated = machine.scenario["nvidia"]["cards"]
        _, forged = write_reports(node.folder / "more", simulated, 700.0, 100.0)
        edit(
            forged,
            lambda payload: [row.update(tops=900) for row in payload["capability"]["throughput"]],
        )
        subprocess.run([nodes.CLUSTER, "join", nodes.folder(), "second"], check=True)
        values = values_for(machine, "second", node.folder / "more")
        values["dra"]["deviceClasses"] = False
        install = ["helm", "install", "second", ROOT / "deploy/chart", "--values=-"]
        subprocess.run(install, input=json.dumps(values), text=True, check=True)
        found = until(lambda: len(published := devices("second")) == 2 and published)
        assert (found["nvidia:0"]["topsBf16"], found["nvidia:0"]["readGBps"]) == (700, 3100)
        assert not {"topsBf16", "readGBps", "usableMiB", "appraisedAt"} & found["nvidia:1"].keys()
        create(from_template("fast", "fast-bf16"))
        wait_until_running("fast")
        assert get("pod/fast")["spec"]["nodeName"] == "second"
        cap = cap_inside("fast")
        assert (cap["accelerator"], cap["memoryLimitBytes"]) == (fast["uuid"], 40 * GIB)
        kubectl("delete", "pod", "fast")
        kubectl("cordon", "second")
        subprocess.run(["helm", "uninstall", "second"], check=True)


def test_the_driver_lacks_no_right_and_may_change_only_its_own_nodes_slices(node):
    own = until(clusters.plugin_pod)["metadata"]["name"]
    binding = ["--bound-object-kind=Pod", f"--bound-object-name={own}"]
    token = kubectl("create", "token", "accelscope", "-naccelscope", *binding).strip()
    assert not [call for call in calls() if call[2] in (401, 403, 422)]

    def attempt(node_name, driver):
        pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1}
        document = {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceSlice",
            "metadata": {"name": "trial"},
            "spec": {"driver": driver, "nodeName": node_name, "pool": pool},
        }
        words = ["create", f"--token={token}", "--dry-run=server", "--validate=false", "-f-"]
        return kubectl(*words, given=json.dumps(document))

    assert "created" in attempt("node", "accelscope.io")
    for other in (("second", "accelscope.io"), ("node", "example.com")):
        with pytest.raises(AssertionError, match="only its own ResourceSlices"):
            attempt(*other)


def test_without_the_feature_gates_only_whole_cards_are_offered_and_the_driver_says_so(node):
    clients = ("kube-scheduler", "kube-controller-manager")
    for program in ("kube-apiserver", *clients):
        flags = Path(f"/run/{program}.flags")
        flags.write_text(re.sub(r"--(feature-gates|runtime-config)=.*\n", "", flags.read_text()))
    restart("kube-apiserver")
    until(api_is_ready)
    for client in clients:
        restart(client)
    until(lambda: len(slices()) == 1 and {"nvidia:0", "nvidia:2"} <= devices().keys())
    found = devices()
    assert "nvidia:1" not in found  # It is faulty, and cannot be tainted.
    assert not any(each["sliceable"] for each in found.values())
    until(lambda: "a claim for any size gets a whole card" in driver_log())
    create(from_template("guarded", "small-slice"), *pod("any", request("nvidia", count=2)))
    wait_until_running("any")
    delete("any")
    until(lambda: is_unschedulable(status("guarded")))


def test_the_driver_has_used_each_of_its_rights(node):
    (role,) = (r for r in get("clusterroles")["items"] if r["metadata"]["name"].endswith("-dra"))
    granted = {(verb, *rule["resources"]) for rule in role["rules"] for verb in rule["verbs"]}
    assert granted == {call[:2] for call in calls()}


def test_the_manuals_values_give_a_class_for_every_vendor():
    manual = (ROOT / "docs/dra.md").read_text()
    values = yaml.safe_load(re.search(r"(?s)```yaml\n(.*?)```", manual)[1])
    documents = filter(None, yaml.safe_load_all(helm("template", **values)))
    classes = {each["metadata"]["name"] for each in documents if each["kind"] == "DeviceClass"}
    names = ("mig", *(vendor.name for vendor in VENDORS))
    assert classes == {"accelscope.io", *(f"{name}.accelscope.io" for name in names)}


@pytest.mark.parametrize(
    ("mode", "values", "words"),
    [
        ("dra", {"reportsDir": "/reports"}, "needs dra.trustedKeys"),
        ("dra", {"extendedResources": {"nvdia": "nvidia.com/gpu"}}, "nvdia is not mig or one of"),
        ("dra", {"extendedResources": {"amd": "a/b"}, "deviceClasses": False}, "needs dra.device"),
        ("watch", {"reportsDir": "/reports"}, "need mode: dra"),
    ],
)
def test_the_chart_refuses_values_that_cannot_work(mode, values, words):
    with pytest.raises(AssertionError, match=words):
        helm("template", image="i", mode=mode, dra=values)
