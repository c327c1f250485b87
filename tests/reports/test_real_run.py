import json

import jsonschema
import pytest

from reports.samples import KEY, PUBLIC, load, words
from support import ROOT, run, text

pytestmark = pytest.mark.slow


def test_a_real_run_is_signed_elsewhere_verified_and_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Spinning BLAS threads crawl beside other tests.
    quick = ("--engine", "cpu", "--duration", 1, "--force")
    text(None, "appraise", *quick, "--unsigned", "--out", tmp_path)
    text(None, "sign", tmp_path, "--key", KEY)
    assert "2 files verified" in text(None, "verify", tmp_path, "--trust", PUBLIC)
    for path in tmp_path.iterdir():
        jsonschema.validate(load(path), json.loads((ROOT / "docs/report.schema.json").read_text()))
    page = text(None, "report", tmp_path, "--html")
    assert "Fp32 burst" in page and page.count("<figure>") >= 2
    ranked = run(None, "rank", tmp_path, "--trust", PUBLIC)
    assert ranked.returncode == 1 and "sustained Fp32 rate is absent" in words(ranked.stdout)
