"""The layout of `--help`: commands by task, common flags last, and a page for each slice verb."""

import re

import pytest

from accelscope.cli.commands import COMMANDS, dispatch, parser_for
from accelscope.cli.main import main

COMMON = ["--help", "--version", "--host-root", "--timeout", "--state-dir"]
VERBS = {
    "create": "--device --memory --cores --preload-library --allow-unenforced --dry-run",
    "list": "--color --ascii",
    "release": "--force",
    "reclaim": "",
}


@pytest.fixture
def help_of(capsys):
    def read(*words):
        with pytest.raises(SystemExit) as stopped:
            dispatch([*words, "--help"])
        assert stopped.value.code == 0
        return capsys.readouterr().out

    return read


def flags_in(page):
    """Returns the last name of each flag that has several."""
    return re.findall(r"(?m)^  (?:-[\w-]+(?: \S+)?, )?(--[\w-]+)", page)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_every_flag_and_the_common_ones_last(help_of, command):
    verbs = [[verb] for verb in VERBS] if command == "slice" else []
    pages = [help_of(command, *verb) for verb in [[], *verbs]]
    declared = {a.option_strings[-1] for a in parser_for(command)._actions if a.option_strings}
    assert {flag for page in pages for flag in flags_in(page)} == declared
    for page in pages:
        assert flags_in(page)[-len(COMMON) :] == COMMON
        assert [line for line in page.splitlines() if len(line) > 80] == []


def test_the_overview_lists_the_commands_before_any_flag(help_of):
    before_flags = help_of().partition("\n  --")[0]
    assert re.findall(r"(?m)^  (\S+)", before_flags) == list(COMMANDS)
    assert re.search(r"(?m)^share cards:\n  run .*\n  select ", before_flags)


def test_loading_one_command_leaves_the_others_usable():
    """Importing `commands.run` sets the package's attribute `run`, which was once a function."""
    for command in COMMANDS:
        parser_for(command)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["status", "--help"])


@pytest.mark.parametrize("verb", VERBS)
def test_a_slice_verb_shows_only_its_own_flags(help_of, verb):
    page = help_of("slice", verb)
    assert page.startswith(f"usage: accelscope slice {verb} ")
    assert set(flags_in(page)) == {*VERBS[verb].split(), "--json", "--cdi-dir", *COMMON}
    assert f"\n  {verb} " in help_of("slice")


def test_a_flags_value_is_not_taken_for_the_slice_verb(help_of):
    assert help_of("slice", "--cdi-dir", "list", "RELEASE") == help_of("slice", "release")
    assert help_of("--json", "slice", "list") == help_of("slice", "list")
