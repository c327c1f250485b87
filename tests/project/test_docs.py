import re

import pytest

from accelscope import Reason
from accelscope.cli.commands import COMMANDS, parser_for
from support import ROOT
from tools.generate import generated

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]


def test_generated_files_are_up_to_date():
    outdated = [path.name for path, text in generated().items() if path.read_text("utf-8") != text]
    assert not outdated, "run `make generated`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_lead_to_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text("utf-8"))
    broken = [(to, part) for to, part in links if part not in anchors(page.parent / (to or page))]
    assert broken == []


def test_every_reason_is_explained():
    text = (ROOT / "docs/reasons.md").read_text("utf-8")
    assert [reason for reason in Reason if f"| `{reason}` |" not in text] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_documented(command):
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert [flag.name for flag in parser_for(command).flags if f"`{flag.name}" not in text] == []
