"""PyTorch is the user's own and may be missing, so type checks do not depend on it."""

from importlib import import_module
from typing import Any

torch: Any = import_module("torch")
