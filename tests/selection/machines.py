import json

from support import run, text


def nvidia(simulate, *cards, **section):
    """Card N is GPU-N."""
    named = [{"uuid": f"GPU-{index}", **card} for index, card in enumerate(cards)]
    return simulate(nvidia={"cards": named, **section})


def used(percent, memory="0 GiB"):
    return {"utilization_percent": percent, "memory_used_bytes": memory}


def picked(machine, *arguments, **env):
    return text(machine, "select", *arguments, env=env).removesuffix("\n")


def variables(machine, *arguments, **env):
    return json.loads(picked(machine, "--json", *arguments, **env))["environment"]


def refusal(machine, *arguments, **env):
    done = run(machine, "select", *arguments, env=env)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr
