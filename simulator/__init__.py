"""Simulated machines for tests: vendors' libraries in C, and a host tree to go with them."""

from simulator.live.books import Use
from simulator.machine import Call, Machine
from simulator.scenario import load, named
from simulator.schema import ScenarioError

__all__ = ["Call", "Machine", "ScenarioError", "Use", "load", "named"]
