from pathlib import Path

import pytest

from drm.bench import Bench
from drm.tree import Tree


@pytest.fixture
def tree(tmp_path: Path) -> Tree:
    return Tree(tmp_path / "host")


@pytest.fixture
def bench(tree: Tree) -> Bench:
    return Bench(tree.root)
