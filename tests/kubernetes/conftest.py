import pytest

from kubelets import running_kubelet


@pytest.fixture
def kubelet():
    with running_kubelet() as running:
        yield running
