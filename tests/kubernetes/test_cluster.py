import pytest

import nodes
from support import need


@pytest.mark.cluster
def test_the_whole_path_on_a_real_cluster(tmp_path_factory):
    """One cluster and one image serve every step, so the steps run in a pytest of their own."""
    need("podman", "crun", "busybox", "prometheus", root=True)
    nodes.run("up", tmp_path_factory.mktemp("k"), "tests/kubernetes/on_cluster.py")
