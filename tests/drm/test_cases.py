from pathlib import Path

import pytest

from accelscope.model.absent import Absent
from drm.bench import Bench, rows
from drm.tree import CASES, Case, Tree


def test_no_case_has_gone_missing() -> None:
    assert len(CASES) >= 22


@pytest.mark.parametrize("line_end", ["\n", "\r\n", " \t\n\n"], ids=["lf", "crlf", "blanks"])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(tree: Tree, bench: Bench, path: Path, line_end: str) -> None:
    case = Case(path, tree)
    case.show("before", line_end)
    for row in rows(bench.read()).values():
        assert isinstance(row.cores_utilization_percent, Absent)
    case.show("after", line_end)
    reading = bench.read(case.interval_ns)

    assert reading.processes_incomplete is None
    assert rows(reading).keys() == case.expected.keys()
    for pid, row in rows(reading).items():
        memory, engines = (case.expected[pid][k] for k in ("memory_bytes", "engines_percent"))
        assert row.pid_is_local
        if memory is None:
            assert isinstance(row.memory_used_bytes, Absent)
        else:
            assert row.memory_used_bytes == memory
        if engines:
            assert row.engines == pytest.approx(engines, abs=0.01)
            assert row.cores_utilization_percent == pytest.approx(max(engines.values()), abs=0.01)
        else:
            assert isinstance(row.engines, Absent)
            assert isinstance(row.cores_utilization_percent, Absent)
