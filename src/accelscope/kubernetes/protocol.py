"""The few messages that we exchange with the kubelet, built at run time.

Only field numbers and types reach the wire. These match the device plugin API v1beta1 and the
pod resources API v1; whatever else the kubelet sends is skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

VERSION = "v1beta1"
HEALTHY, UNHEALTHY = "Healthy", "Unhealthy"

# For each message, its fields' numbers and types. A type in brackets repeats.
_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Nothing": {},
    "Abilities": {"wants_pre_start": (1, "bool"), "has_preferences": (2, "bool")},
    "Registration": {
        "version": (1, "string"),
        "socket": (2, "string"),
        "resource": (3, "string"),
        "abilities": (4, "Abilities"),
    },
    "NumaNode": {"number": (1, "int64")},
    "Topology": {"nodes": (1, "[NumaNode]")},
    "Device": {"id": (1, "string"), "health": (2, "string"), "topology": (3, "Topology")},
    "Devices": {"devices": (1, "[Device]")},
    "Choice": {"free": (1, "[string]"), "required": (2, "[string]"), "count": (3, "int32")},
    "Choices": {"containers": (1, "[Choice]")},
    "Ids": {"ids": (1, "[string]")},
    "IdsByContainer": {"containers": (1, "[Ids]")},
    "Variable": {"name": (1, "string"), "value": (2, "string")},  # A map's entry.
    "CdiDevice": {"name": (1, "string")},
    "Grant": {"env": (1, "[Variable]"), "cdi_devices": (5, "[CdiDevice]")},
    "Grants": {"containers": (1, "[Grant]")},
    "Held": {"resource": (1, "string"), "ids": (2, "[string]")},
    "Container": {"name": (1, "string"), "held": (2, "[Held]")},
    "Pod": {"name": (1, "string"), "namespace": (2, "string"), "containers": (3, "[Container]")},
    "Pods": {"pods": (1, "[Pod]")},
}
# For each method, its request and its answer.
REGISTER = ("/v1beta1.Registration/Register", "Registration", "Nothing")
LIST_PODS = ("/v1.PodResourcesLister/List", "Nothing", "Pods")
_PLUGIN = "v1beta1.DevicePlugin"
_PLUGIN_METHODS = {
    "GetDevicePluginOptions": ("Nothing", "Abilities"),
    "ListAndWatch": ("Nothing", "Devices"),
    "GetPreferredAllocation": ("Choices", "IdsByContainer"),
    "Allocate": ("IdsByContainer", "Grants"),
    "PreStartContainer": ("Ids", "Nothing"),
}
_MAX_ANSWER_BYTES = 16 << 20

Plain = Mapping[str, Any]


class KubeletError(Exception):
    """The kubelet did not answer, or refused."""


def _classes() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="wire", package="wire", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, written) in fields.items():
            kind = written.strip("[]")
            label = kinds.LABEL_OPTIONAL if kind == written else kinds.LABEL_REPEATED
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".wire.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    found = {name: pool.FindMessageTypeByName(f"wire.{name}") for name in _MESSAGES}
    return {name: message_factory.GetMessageClass(each) for name, each in found.items()}


_CLASSES = _classes()


def _writer(name: str) -> Callable[[Plain], bytes]:
    return lambda plain: bytes(_CLASSES[name](**plain).SerializeToString())


def call(socket: str, method: tuple[str, str, str], request: Plain, timeout: float) -> Any:
    """On a channel of its own: a kept one would back off for minutes after a restart."""
    path, asked, answered = method
    options = [
        ("grpc.default_authority", "localhost"),  # By default a path, which some servers refuse.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", 0),
        ("grpc.max_receive_message_length", _MAX_ANSWER_BYTES),
    ]
    with grpc.insecure_channel(f"unix:{socket}", options) as channel:
        stub = channel.unary_unary(path, _writer(asked), _CLASSES[answered].FromString)
        try:
            return stub(request, timeout=timeout)
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                raise KubeletError(f"nothing answers at {socket}") from None
            raise KubeletError(f"{socket}: {error.code().name}: {error.details()}") from None


def plugin_handler(methods: Mapping[str, Callable[[Any, Any], Any]]) -> Any:
    """Each method takes a message and gRPC's context, and answers with plain data."""
    handlers = {}
    for name, (asked, answered) in _PLUGIN_METHODS.items():
        streams = name == "ListAndWatch"
        make = (
            grpc.unary_stream_rpc_method_handler if streams else grpc.unary_unary_rpc_method_handler
        )
        handlers[name] = make(methods[name], _CLASSES[asked].FromString, _writer(answered))
    return grpc.method_handlers_generic_handler(_PLUGIN, handlers)
