"""Answers the kubelet's calls to the DRA driver. The kubelet finds the socket by itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from accelscope.kubernetes import protocol
from accelscope.kubernetes.device_ids import DOMAIN
from accelscope.kubernetes.dra.api import ApiFailure, KubeApi
from accelscope.kubernetes.dra.claims import ClaimRef, claim_of
from accelscope.kubernetes.dra.preparer import Preparer
from accelscope.kubernetes.listener import Listener
from accelscope.model.plan import SliceError
from accelscope.slicing.transaction import describe_error

_INFO = {"type": "DRAPlugin", "name": DOMAIN, "supported_versions": ["v1.DRAPlugin"]}


class DraServer:
    """The Registration and DRAPlugin services, on one socket in the kubelet's plugin registry."""

    def __init__(
        self,
        folder: str,
        api: KubeApi,
        preparer: Preparer,
        on_registered: Callable[[], None],
        log: Callable[[str], None],
    ) -> None:
        self._api = api
        self._preparer = preparer
        self._on_registered = on_registered
        self._log = log
        self._waiting = f"the kubelet has not found the driver's socket in {folder} yet"
        self._why_unregistered: str | None = self._waiting
        registration: dict[str, Callable[[Any, Any], Any]] = {
            "GetInfo": lambda *_: _INFO,
            "NotifyRegistrationStatus": self._note_registration,
        }
        plugin: dict[str, Callable[[Any, Any], Any]] = {
            "NodePrepareResources": lambda request, _: self._for_each(request, self._prepare),
            "NodeUnprepareResources": lambda request, _: self._for_each(request, self._unprepare),
        }
        handlers = [
            protocol.handler(protocol.REGISTRATION, registration),
            protocol.handler(protocol.DRA_PLUGIN, plugin),
        ]
        self._listener = Listener(f"{folder}/{DOMAIN}-reg.sock", handlers)

    def keep_registered(self) -> str | None:
        """Opens the socket if needed, and returns why the kubelet does not use it, if so."""
        try:
            self._listener.keep_open()
        except protocol.KubeletError as error:
            self._why_unregistered = self._waiting
            return str(error)
        return self._why_unregistered

    def close(self) -> None:
        self._listener.close()

    def _note_registration(self, status: Any, _: Any) -> protocol.Plain:
        refusal = f"the kubelet has refused the driver: {status.error}"
        self._why_unregistered = None if status.plugin_registered else refusal
        self._log(self._why_unregistered or f"registered {DOMAIN} with the kubelet")
        self._on_registered()
        return {}

    def _for_each(self, request: Any, work: Callable[[ClaimRef], protocol.Plain]) -> protocol.Plain:
        """Answers for each claim by itself. The text of an error shows in the pod's events."""
        entries = []
        for ref in (ClaimRef(each.namespace, each.name, each.uid) for each in request.claims):
            try:
                answer = work(ref)
            except (SliceError, OSError, ApiFailure) as error:
                answer = {"error": describe_error(error)}
                self._log(f"refused a call for the claim {ref}: {answer['error']}")
            entries.append({"key": ref.uid, "value": answer})
        return {"claims": entries}

    def _prepare(self, ref: ClaimRef) -> protocol.Plain:
        document = self._api.claim(ref.namespace, ref.name)
        if document is None or document["metadata"]["uid"] != ref.uid:
            raise SliceError("the claim has been deleted")
        pool = self._api.node_name
        devices = [
            {
                "request_names": [each.request],
                "pool_name": pool,
                "device_name": each.device,
                "cdi_device_ids": each.cdi_devices,
            }
            for each in self._preparer.prepare(claim_of(document, pool))
        ]
        return {"devices": devices}

    def _unprepare(self, ref: ClaimRef) -> protocol.Plain:
        self._preparer.unprepare(ref)
        return {}
