"""Batch jobs of every scheduler. Slurm's and Grid Engine's process trees are those of real runs."""

import json

import pytest

from accelscope.attribution.cgroup import parse_cgroup
from accelscope.attribution.jobs import Jobs
from accelscope.attribution.process import read_stat
from accelscope.attribution.tree import Member, ProcessTree
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.decode import decode_snapshot
from accelscope.sampling.redaction import Redactor
from support import cards, read, text, why

pytestmark = pytest.mark.slow_after_first

SPOOL = "/var/spool/pbs/mom_priv/jobs"
SCRATCH = "/var/lib/condor/execute/dir_800"
AD = {f"{SCRATCH}/.job.ad": 'AutoClusterId = 4\nProcId = 3\nOwner = "alice"\nClusterId = 512\n'}
SLOT = "_var_lib_condor_execute_slot1_2@gpu-01"
# Each scheduler's daemon, what it sets for the job, and the job's id.
STARTS = {
    "slurm": ("slurmstepd", "slurmstepd: [44107.batch]", ["SLURM_JOB_ID=44107"], "44107"),
    "sge": ("sge_shepherd", "sge_shepherd-2 -bg", ["JOB_ID=2", "SGE_TASK_ID=3"], "2"),
    "pbs": ("pbs_mom", "/opt/pbs/sbin/pbs_mom", ["PBS_JOBID=48213[7].head01"], "48213[7]"),
    "lsf": ("sbatchd", "sbatchd", ["LSB_JOBID=77315", "LSB_JOBINDEX=0"], "77315"),
    "htcondor": (
        "condor_starter",
        "condor_starter",
        [f"_CONDOR_JOB_AD={SCRATCH}/.job.ad"],
        "512.3",
    ),
}
FORGED = ["SLURM_JOB_ID=9", "JOB_ID=9", "PBS_JOBID=9.head01", "LSB_JOBID=9"]


def started_by(scheduler, daemon_user="root"):
    """The daemon, 800, and the job's first process, 801."""
    name, title, variables, _ = STARTS[scheduler]
    return [
        {"pid": 800, "name": name, "user": daemon_user, "command": title.split()},
        {"pid": 801, "name": "bash", "parent": 800, "environment": variables},
    ]


def machine_with(simulate, rows, others=(), **host):
    return simulate(nvidia={"cards": [{"processes": rows}]}, processes=list(others), **host)


def owners(simulate, rows, others=(), **host):
    (card,) = cards(machine_with(simulate, rows, others, **host))
    assert not any("owner" in row["absent"] for row in card["processes"])
    return [row["owner"] for row in card["processes"]]


@pytest.mark.parametrize(
    ("path", "scheduler", "job"),
    [
        ("/pbs_jobs.service/jobid/48213.head01", "pbs", "48213"),
        ("/site.service/jobid/48213[7].head01.example.org/child", "pbs", "48213[7]"),
        ("/pbs_jobs.service/jobid/48213.head01.orphan", "pbs", "48213"),
        ("/pbs_jobs.service/jobs/9025.1/1", "pbs", "9025"),
        ("/pbs_jobs.service/jobs/9025", "pbs", "9025"),
        ("/pbs_jobs.service/jobs/9025.8/1", "pbs", "9025[7]"),
        (r"/pbspro.slice/pbspro-48213\x5b7\x5d.head\x2d01.slice", "pbs", "48213[7]"),
        ("/pbspro/0.headnode", "pbs", "0"),
        ("/torque/311[2].head01/R0.t0", "pbs", "311[2]"),
        ("/lsf/north/job.77315.20411.1760000000", "lsf", "77315"),
        ("/lsf/cluster1/job.9[1].30675.1775295256/leaf", "lsf", "9[1]"),
        ("/../../lsf/north/job.9.1.1/job-mps-service", "lsf", "9"),
        ("/UGE/6120.1", "sge", "6120"),
        ("/sge/6120.4/0", "sge", "6120"),
        ("/system.slice/sge-6120.1.scope", "sge", "6120"),
        ("/ocs8012.slice/ocs8012-jobs.slice/ocs8012.1234.scope", "sge", "1234"),
        ("/ocs.slice/ocs-jobs.slice/ocs-jobs-12.1.slice/ocs.12.1.master.scope", "sge", "12"),
        (f"/htcondor/condor{SLOT}", "htcondor", None),
        (f"/system.slice/htcondor/{SLOT}.slice/{SLOT}.scope", "htcondor", None),
        ("/lsf/north/job.5.1.1/torque/6.head01", "lsf", "5"),
        ("/system.slice/pbs.service", None, None),
        ("/pbs_jobs.service/jobid", None, None),
        ("/ocs.slice/ocs-shepherds.scope", None, None),
        ("/user.slice/user-1001.slice/session-3.scope", None, None),
        ("/user.slice/user-1001.slice/user@1001.service/app.slice/sge-7.1.scope", None, None),
        ("/user.slice/user-1001.slice/user@1001.service/slurmstepd.scope/job_7", None, None),
    ],
)
def test_a_cgroup_gives_the_job(path, scheduler, job):
    hybrid = ["0::/system.slice/slurmd.service", f"4:memory:{path}", "3:cpu:/"]
    for lines in ([f"0::{path}"], hybrid, hybrid[::-1]):
        place = parse_cgroup("\n".join(lines))
        assert (place.scheduler, place.job) == (scheduler, job)


@pytest.mark.parametrize("scheduler", STARTS)
def test_without_a_cgroup_the_job_is_what_the_scheduler_started(simulate, scheduler):
    rows = [
        {"parent": 801, "environment": FORGED},
        {"session": 801},  # Its parent has ended.
        {"parent": 801, "user": "root"},
    ]
    job = STARTS[scheduler][3]
    for owner in owners(simulate, rows, started_by(scheduler), files=AD):
        assert (owner["scheduler"], owner["job"]) == (scheduler, job)
        assert owner["slurmJob"] == (job if scheduler == "slurm" else None)


@pytest.mark.parametrize("scheduler", STARTS)
def test_variables_and_a_daemons_name_make_no_job(simulate, scheduler):
    rows = [{"parent": 801}, {"environment": STARTS[scheduler][2]}]
    assert owners(simulate, rows, started_by(scheduler, "alice"), files=AD) == [None, None]


def test_a_process_that_left_its_job_cannot_take_another_users(simulate):
    left = {"cgroup": "/system.slice/slurmd.service", "environment": ["SLURM_JOB_ID=44107"]}
    check = {"cgroup": left["cgroup"], "user": "root"}
    own, forged, prolog = owners(
        simulate, [left, left | {"user": "bob"}, check], started_by("slurm")
    )
    assert (own["job"], why(forged, "job"), prolog) == ("44107", "invalid_data", None)


def test_a_first_process_that_rewrites_its_variables_cannot_take_another_users_job(simulate):
    forger = {"parent": 800, "user": "bob", "environment": STARTS["pbs"][2]}
    (owner,) = owners(simulate, [forger], started_by("pbs"))
    assert (owner["scheduler"], why(owner, "job")) == ("pbs", "invalid_data")


def test_a_job_is_not_the_one_that_its_variable_names_if_its_cgroup_differs(simulate):
    row = {"cgroup": "/torque/311.head01", "environment": FORGED}
    assert owners(simulate, [row])[0]["job"] == "311"


def test_htcondors_cgroup_names_a_slot_and_the_jobs_ad_gives_the_id(simulate):
    row = {"cgroup": f"/htcondor/condor{SLOT}"}
    named, bare = owners(simulate, [row | {"environment": STARTS["htcondor"][2]}, row], files=AD)
    assert (named["job"], bare["scheduler"]) == ("512.3", "htcondor")
    assert "slot1_2" in bare["absent"]["job"]["detail"]


@pytest.mark.parametrize(
    ("scheduler", "command", "job"),
    [
        ("pbs", ["/bin/bash", f"{SPOOL}/48213[7].head01.SC"], "48213[7]"),
        ("lsf", ["res", "-d", "/lsf/conf", "/home/alice/.lsbatch/1775296755.13"], "13"),
        ("pbs", ["-bash"], None),
    ],
)
def test_a_reader_without_root_finds_the_id_in_the_scripts_path(simulate, scheduler, command, job):
    refused = Absent(Reason.PERMISSION, "environ")

    class Unprivileged(ProcessTree):
        def environment(self, pid):
            return refused

    rows = [{"pid": 802, "parent": 801, "command": command}]
    tree = Unprivileged(Host(str(machine_with(simulate, rows, started_by(scheduler)).root)))
    line = tree.lineage(Member(802, read_stat(tree.host, 802)))
    assert Jobs(tree).job_of(line, parse_cgroup("0::/")) == (scheduler, job or refused)


@pytest.fixture
def busy(simulate):
    rows = [
        {"cgroup": "/torque/48213.head01", "user": "bob"},
        {"cgroup": "/lsf/north/job.48213.1.1", "user": "carol"},
        {"slurm_job": 90412, "parent": 77},
        {"cgroup": "/system.slice/slurmstepd.scope/s7H2MQZBXC4T00/step_0"},
        {},
    ]
    return machine_with(simulate, rows)


def test_use_by_job_has_the_user_and_keeps_schedulers_apart(busy):
    groups = [(group["name"], group["users"]) for group in read(busy, "--by", "job")["groups"]]
    assert groups[:3] == [("48213", ["bob"]), ("48213", ["carol"]), ("90412", ["alice"])]
    rows = [line.split()[:2] for line in text(busy, "--by", "job").splitlines()]
    assert all(row in rows for row in (["JOB", "USER"], ["48213", "bob"], ["48213", "carol"]))
    assert (text(busy).count("job 48213"), text(busy).count("a Slurm job")) == (2, 1)


def test_a_process_has_its_parents_pid(busy):
    assert [row["parentPid"] for row in cards(busy)[0]["processes"]] == [1, 1, 77, 1, 1]


def test_redaction_hides_the_job_and_keeps_the_scheduler(busy):
    hidden = Redactor()(decode_snapshot(read(busy)))
    pbs, _, slurm, *_ = (row.owner for row in hidden.accelerators[0].processes)
    assert (pbs.scheduler, slurm.job) == ("pbs", slurm.slurm_job)
    assert not any(f'"{job}"' in json.dumps(hidden.to_dict()) for job in ("48213", "90412"))


def test_a_recording_from_before_the_job_field_gives_its_slurm_jobs(busy):
    plain = read(busy)
    for row in plain["accelerators"][0]["processes"][:4]:
        for holder in (row["owner"], row["owner"].get("absent", {})):
            holder.pop("job", None), holder.pop("scheduler", None)
    other, _, numbered, sluid, _ = (
        r.owner for r in decode_snapshot(plain).accelerators[0].processes
    )
    assert (numbered.job, numbered.scheduler) == ("90412", "slurm")
    assert (sluid.job.reason, sluid.scheduler) == ("unsupported", "slurm")
    assert (other.job, other.scheduler) == (None, None)
