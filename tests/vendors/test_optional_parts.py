"""A vendor needs only a driver. One without a recipe or a tool does not break the others."""

import sys
from types import SimpleNamespace

import pytest

from accelscope.cli.slice_flags import preloads_of
from accelscope.model.plan import NotOffered
from accelscope.slicing.recipes import recipe_of
from accelscope.vendors.common.compute import runtime_of
from accelscope.vendors.common.listing import tools_of

pytestmark = pytest.mark.slow


@pytest.fixture
def bare_vendor(monkeypatch):
    for module in ("recipe", "tool"):
        monkeypatch.setitem(sys.modules, f"accelscope.vendors.thead.{module}", None)
    return "thead"


def test_each_missing_part_is_only_absent(bare_vendor):
    assert (tools_of(bare_vendor), runtime_of(bare_vendor)) == ((), None)
    with pytest.raises(NotOffered, match=bare_vendor):
        recipe_of(bare_vendor)


def test_a_preload_library_still_reaches_the_other_vendors(bare_vendor, tmp_path):
    given = preloads_of(SimpleNamespace(preload_library=[str(tmp_path)]))
    assert given["nvidia"] == str(tmp_path)
    assert bare_vendor not in given


def test_a_part_that_fails_to_import_is_not_taken_for_a_missing_one(monkeypatch):
    monkeypatch.delitem(sys.modules, "accelscope.vendors.thead.tool", raising=False)
    monkeypatch.setitem(sys.modules, "accelscope.vendors.common.listing", None)
    with pytest.raises(ModuleNotFoundError):
        tools_of("thead")
