"""Shortens the waits of a command that a test runs in another process.

Each function returns Python source for the `setup` argument of `support.run` and
`support.started`. Shorten only a wait that a slow machine cannot lose: a pause, or a deadline that
the test expects to pass. One test should still sit through each real wait.
"""

_FAST_CLOCK = """
import time, types, accelscope.{module} as module
assert module.time is time
module.time = types.SimpleNamespace(
    monotonic=lambda: time.monotonic() * {speed}, sleep=lambda s: time.sleep(s / {speed})
)
"""


def fast_clock(module, speed=10):
    """Makes time pass faster for one module. The timeouts of all other modules stay as long."""
    return _FAST_CLOCK.format(module=module, speed=speed)


def with_constants(module, **values):
    """Replaces constants of a module. The command fails if the module lacks one of them."""
    lines = [f"module.{name}; module.{name} = {value!r}\n" for name, value in values.items()]
    return f"import accelscope.{module} as module\n" + "".join(lines)
