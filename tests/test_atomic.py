"""Every file that is written whole goes through host.atomic."""

import os
import stat

import pytest

from accelscope.host.atomic import create_file, draft_of, replace_file, replace_state_file
from accelscope.kubernetes.labels import write_labels


@pytest.fixture
def strict_umask():
    before = os.umask(0o077)
    yield
    os.umask(before)


@pytest.mark.parametrize(("mode", "expected"), [(None, 0o600), (0o664, 0o664)])
@pytest.mark.parametrize("write", [replace_file, create_file])
def test_a_given_mode_holds_whatever_the_umask(tmp_path, strict_umask, write, mode, expected):
    write(tmp_path / "file", b"text", mode)
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == expected
    assert os.listdir(tmp_path) == ["file"]


def test_a_draft_that_a_kill_left_is_replaced_and_not_followed(tmp_path):
    (other := tmp_path / "other").write_text("kept")
    os.symlink(other, draft_of(path := str(tmp_path / "file")))
    replace_state_file(path, b"text")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {
        "other": "kept",
        "file": "text",
    }


def test_labels_that_cannot_be_written_leave_no_draft(tmp_path):
    (target := tmp_path / "labels").mkdir()
    with pytest.raises(IsADirectoryError) as error:
        write_labels(str(target), {"name": "value"})
    assert (error.value.filename, os.listdir(tmp_path)) == (str(target), ["labels"])
