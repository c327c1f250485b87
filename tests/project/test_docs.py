import os
import re
import shlex
from itertools import dropwhile, groupby, takewhile

import pytest

from accelscope import Reason
from accelscope.cli.commands import COMMANDS, _split, parser_for
from support import ROOT
from tools.generate import generated

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    ROOT / "SECURITY.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]


def page_name(page):
    return str(page.relative_to(ROOT))


def test_generated_files_are_up_to_date():
    outdated = [path.name for path, text in generated().items() if path.read_text("utf-8") != text]
    assert not outdated, "run `make generated`"


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=page_name)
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


def test_the_index_and_the_readme_list_every_page():
    for index in (ROOT / "README.md", ROOT / "docs/README.md"):
        targets = re.findall(r"\]\(([^)#]+)", index.read_text("utf-8"))
        listed = {(index.parent / target).resolve() for target in targets}
        unlisted = [page for page in PAGES if page.resolve() not in listed]
        assert [page_name(page) for page in unlisted if page.name != "README.md"] == []


def code_blocks(text, language):
    return re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", text)


def shell_lines(text):
    for block in code_blocks(text, "(?:sh|bash)"):
        yield from block.replace("\\\n", " ").splitlines()
    for block in code_blocks(text, "console"):
        yield from re.findall(r"(?m)^ *\$ (.*)", block.replace("\\\n", " "))


def is_operator(word):
    return bool(word) and not word.strip("();|&")


def is_wrapper(word):
    """Whether the word may stand before a program's name, as in `A=1 timeout 55 accelscope`."""
    return bool(re.fullmatch(r"sudo|exec|env|timeout|do|then|if|!|\{|\d+|\w+=.*", word))


def calls_in(line):
    """Yield the arguments of each accelscope command in one line of shell."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for _, group in groupby(lexer, is_operator):
        words = list(takewhile(lambda word: word[:1] not in ("<", ">"), group))
        for word in words:
            for substitution in re.findall(r"\$\((.*)\)", word):
                yield from calls_in(substitution)
        if "simulator" in words and "--" in words:
            words = words[words.index("--") + 1 :]
        program, *arguments = list(dropwhile(is_wrapper, words)) or [""]
        if os.path.basename(program) == "accelscope":
            yield arguments


def documented_calls(text):
    return [call for line in shell_lines(text) if "accelscope" in line for call in calls_in(line)]


def test_commands_are_found_wherever_a_shell_would_run_them():
    text = """
```sh
sudo .venv/bin/accelscope top \\
    --demo    # accelscope in a comment
x=$(timeout 55 accelscope check) && eval "$(accelscope completion zsh)"
python -m simulator live -- accelscope --json > out.json
helm install accelscope deploy/chart
```
```console
$ accelscope doctor | head
accelscope: some output
```
"""
    expected = [["top", "--demo"], ["check"], ["completion", "zsh"], ["--json"], ["doctor"]]
    assert documented_calls(text) == expected


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_documented_commands_parse(page, monkeypatch):
    # `query` hands a command line that it does not know to the real nvidia-smi.
    monkeypatch.setattr(os, "execve", lambda *call: pytest.fail(f"handed over: {call[1]}"))
    refused = []
    for arguments in documented_calls(page.read_text("utf-8")):
        try:
            command, rest = _split(["status" if word == "COMMAND" else word for word in arguments])
            parser_for(command).parse(rest)
        except (Exception, SystemExit) as error:
            if getattr(error, "code", 1) != 0:  # --help and --version exit with 0.
                refused.append(f"accelscope {shlex.join(arguments)}: {error!r}")
    assert refused == []


def test_documented_queries_use_metrics_that_exist():
    exported = re.findall(r"(?m)^\| `(accelscope_\w+)`", generated()[ROOT / "docs/metrics.md"])
    queries = [block for page in PAGES for block in code_blocks(page.read_text("utf-8"), "promql")]
    used = set(re.findall(r"accelscope_\w+", "".join(queries)))
    assert used
    assert used <= set(exported)
