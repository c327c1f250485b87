"""Makes the driver's few calls to the Kubernetes API, with objects as plain JSON.

Typed models would hide which fields the server has dropped, and would tie this to one version.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import httpx2
from lightkube import ApiError, Client, ConfigError, KubeConfig
from lightkube.generic_resource import create_global_resource, create_namespaced_resource

from accelscope.kubernetes.device_ids import DOMAIN

Json = dict[str, Any]

_SLICE = create_global_resource("resource.k8s.io", "v1", "ResourceSlice", "resourceslices")
_CLAIM = create_namespaced_resource("resource.k8s.io", "v1", "ResourceClaim", "resourceclaims")
_NODE = create_global_resource("", "v1", "Node", "nodes")
_NOT_FOUND = 404


class ApiFailure(Exception):
    """The API server did not answer, or refused."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class NodeInfo(NamedTuple):
    """What the driver needs to know of its own node."""

    name: str
    uid: str
    version: tuple[int, int] | None  # Its kubelet's major and minor version.


class KubeApi:
    """The API as one node's driver uses it. Every failure is an ApiFailure."""

    def __init__(self, node_name: str, kubeconfig: str | None) -> None:
        """Without `kubeconfig`, it uses the pod's service account, or else $KUBECONFIG."""
        self.node_name = node_name
        self._own: Any = {"spec.nodeName": node_name, "spec.driver": DOMAIN}
        try:
            config = KubeConfig.from_file(kubeconfig) if kubeconfig else KubeConfig.from_env()
            self._client = Client(config, field_manager="accelscope")
        except Exception as error:  # A damaged file fails in YAML, in TLS or in an assertion.
            source = kubeconfig or "a service account or kubeconfig"
            cause = " ".join(str(error).split()) or type(error).__name__
            raise ApiFailure(f"cannot reach Kubernetes with {source}: {cause}") from None

    def node(self) -> NodeInfo:
        with _failing(f"get the node {self.node_name}"):
            found = self._client.get(_NODE, self.node_name)
        text = found.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "")
        numbers = re.match(r"v([0-9]+)\.([0-9]+)", text)
        version = (int(numbers[1]), int(numbers[2])) if numbers else None
        return NodeInfo(self.node_name, found["metadata"]["uid"], version)

    def claim(self, namespace: str, name: str) -> Json | None:
        """Returns a ResourceClaim, or None if there is none of this name."""
        with _unless_missing(), _failing(f"get the claim {namespace}/{name}"):
            return dict(self._client.get(_CLAIM, name, namespace=namespace))
        return None

    def slices(self) -> tuple[list[Json], str]:
        """Returns the driver's ResourceSlices on this node, and the version to watch them from."""
        with _failing("list ResourceSlices in resource.k8s.io/v1, which needs Kubernetes 1.34"):
            listing = self._client.list(_SLICE, fields=self._own)
            return [dict(each) for each in listing], listing.resourceVersion

    def watch_slices(self, version: str) -> Iterator[tuple[str, Json]]:
        with _failing("watch ResourceSlices"):
            for kind, each in self._client.watch(
                _SLICE, fields=self._own, resource_version=version
            ):
                yield kind, dict(each)

    def write_slice(self, document: Json, is_dry_run: bool = False) -> Json:
        """Creates a ResourceSlice, or replaces it if the document has a resourceVersion."""
        metadata = document["metadata"]
        with _failing(f"write the ResourceSlice {metadata['name']}"):
            if "resourceVersion" in metadata:
                return dict(self._client.replace(_SLICE(**document), metadata["name"]))
            return dict(self._client.create(_SLICE(**document), dry_run=is_dry_run))

    def delete_slice(self, name: str) -> None:
        with _unless_missing(), _failing(f"delete the ResourceSlice {name}"):
            self._client.delete(_SLICE, name)


@contextlib.contextmanager
def _failing(action: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise ApiFailure(f"cannot {action}: {error}", error.status.code) from None
    except (httpx2.HTTPError, ConfigError, OSError, ValueError) as error:
        raise ApiFailure(f"cannot {action}: {str(error) or type(error).__name__}") from None


@contextlib.contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except ApiFailure as error:
        if error.code != _NOT_FOUND:
            raise
