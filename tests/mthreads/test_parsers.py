from hypothesis import given
from hypothesis import strategies as st

from accelscope.model.absent import Absent
from accelscope.vendors.mthreads import proc_util, tool
from support import MIB

# The layout of version 1, which has no Perf column. The simulator prints version 2.
HEAD = """\
Sat Jan 31 12:00:00 2026
---------------------------------------------------------------
    mthreads-gmi:1.12.0          Driver Version:2.6.1
---------------------------------------------------------------
ID   Name           |PCIe                |%GPU  Mem
     Device Type    |Pcie Lane Width     |Temp  MPC Capable
                                         |      ECC Mode
+-------------------------------------------------------------+
0    MTT S3000      |00000000:4B:00.0    |71%   2050MiB(32768MiB)
     Physical       |16x(16x)            |61C   YES
                                         |      N/A
---------------------------------------------------------------

---------------------------------------------------------------
Processes:
ID   PID       Process name                         GPU Memory
                                                         Usage
+-------------------------------------------------------------+
"""
RULE = "-" * 63 + "\n"
ROWS = f"0    310       ...pt/render/bin/farm-node     2048MiB\n0    77   a b   2MiB\n{RULE}"
PIDS = st.integers(1, 4_194_304)
NAMES = st.text(st.characters(exclude_characters="\n"), max_size=30)


def test_the_older_layout():
    assert tool.parse(HEAD + ROWS) == (
        "2.6.1",
        [(0, "MTT S3000", "0000:4b:00.0", 71, 2050 * MIB, 32768 * MIB)],
        [(0, 310, "...pt/render/bin/farm-node", 2048 * MIB), (0, 77, "a b", 2 * MIB)],
        None,
    )


def test_only_the_idle_sentence_makes_an_empty_list():
    assert tool.parse(f"{HEAD}   No running processes found\n{RULE}").processes == []
    assert isinstance(tool.parse(HEAD + RULE).processes, Absent)


def test_output_cut_anywhere_is_never_a_wrong_or_a_falsely_whole_list():
    whole = tool.parse(HEAD + ROWS).processes
    for length in range(len(HEAD + ROWS)):
        overview = tool.parse((HEAD + ROWS)[:length])
        if isinstance(overview, Absent) or isinstance(overview.processes, Absent):
            continue
        assert overview.processes_incomplete or overview.processes == whole
        for row, true in zip(overview.processes, whole, strict=False):
            assert isinstance(row.memory_used_bytes, Absent) or row == true


@given(st.lists(st.tuples(PIDS, NAMES, st.integers(0, 10**6)), min_size=1, max_size=4))
def test_a_name_cannot_shift_the_tools_columns(rows):
    table = "".join(f"0  {pid}  {name}  {size}MiB\n" for pid, name, size in rows)
    parsed = tool.parse(HEAD + table + RULE).processes
    assert [(row.pid, row.memory_used_bytes) for row in parsed] == [
        (pid, size * MIB) for pid, _, size in rows
    ]


@given(PIDS, st.integers(0, 100), NAMES)
def test_a_name_cannot_shift_the_columns_of_procfs(pid, percent, name):
    table = f"device: (0, 128)\nPid VPid Total CMP PidName\n{pid} 7 {percent} 3% {name}\n"
    assert proc_util.parse(table) == [(pid, 7, {"total": percent, "cmp": 3})]


@given(st.text(), st.text("0123456789 |%()MiB.\n-²"), st.integers(0, len(HEAD)))
def test_no_text_raises(anything, lookalike, at):
    for noise in (anything, lookalike):
        tool.parse(HEAD[:at] + noise + HEAD[at:] + noise)
        proc_util.parse(noise)
        proc_util.parse(f"Pid VPid Total PidName\n{noise}")
