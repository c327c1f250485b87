import itertools

import pytest

from crosscheck.checks import Check


@pytest.fixture
def check(tmp_path):
    folders = (tmp_path / f"evidence-{number}" for number in itertools.count())
    return lambda machine, *arguments, **keys: Check(machine, next(folders), *arguments, **keys)
