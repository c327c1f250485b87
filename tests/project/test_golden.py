"""Compares `--help`, and the demo's `/metrics` and `--json`, with saved copies.

Users and their scripts depend on these outputs, so a change to one should be deliberate. After such
a change, run `make golden` and read the diff.
"""

import json
import re

import pytest

from accelscope import __version__
from accelscope.cli.commands import COMMANDS
from agent.harness import serving
from support import ROOT, text

GOLDEN = ROOT / "tests/data/golden"
HELP_PAGES = ["", *COMMANDS, "slice create", "slice list", "slice release", "slice reclaim"]


@pytest.fixture
def compare(request):
    def with_saved(name, output, normalize=str):
        path = GOLDEN / name
        if request.config.getoption("--update-golden"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(output, "utf-8")
        saved = path.read_text("utf-8")
        assert normalize(output) == normalize(saved), "if the change is intended, run `make golden`"

    return with_saved


def words_of_help(page):
    """Evens out Python's versions: before 3.13, argparse repeats the value in `-i ID, --id ID`."""
    return re.sub(r"(?m)^  (-\w+) (\S+), (--\S+) \2", r"  \1, \3 \2", page).split()


@pytest.mark.parametrize("command", HELP_PAGES, ids=lambda command: command or "accelscope")
def test_help_is_unchanged(compare, command):
    words = command.split()
    output = text(None, *words, "--help")
    compare(f"help/{'-'.join(words) or 'accelscope'}.txt", output, words_of_help)


def test_the_demos_json_is_unchanged(compare):
    snapshot = json.loads(text(None, "--demo", "--json"))
    compare("demo.json", json.dumps(snapshot, indent=1) + "\n")


def test_the_demos_metrics_are_unchanged(compare):
    # The long interval keeps the agent on the recording's first reading.
    with serving(None, "--demo", "--interval", 3600) as agent:
        metrics = agent.scrape().text
    compare("demo.prom", metrics.replace(f'version="{__version__}"', 'version="VERSION"'))
