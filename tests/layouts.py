"""Compares ctypes structs with the tables in data/abi."""

import ctypes
import json
from pathlib import Path


def table(name):
    return json.loads((Path(__file__).parent / "data/abi" / f"{name}.json").read_text())


def structs_of(module):
    return {
        value
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, ctypes.Structure | ctypes.Union)
        and value.__module__ == module.__name__
    }


def assert_layout(struct, expected):
    fields = [(name, getattr(struct, name)) for name, *_ in struct._fields_]
    assert [(name, field.offset, field.size) for name, field in fields] == [
        (field["name"], field["offset"], field["size"]) for field in expected["fields"]
    ]
    assert ctypes.sizeof(struct) == expected["size"]
    assert ctypes.alignment(struct) == expected["align"]
