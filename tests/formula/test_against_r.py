"""Names, rows and numbers against R's model.matrix. fixtures/make.R makes the answers."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from survstat.formula import Design

CASES = json.loads((Path(__file__).parent / "fixtures" / "matrices.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:.*boundary knot:survstat._util.errors.DataWarning")


def plain(names):
    """R's names without the backticks around a column that stands alone, rather than inside a call."""
    return [re.sub(r"(?<![^:])`a b`", "a b", name) for name in names]


def cases(having="x"):
    chosen = [case for case in CASES if having in case]
    return pytest.mark.parametrize("case", chosen, ids=[case["right"] for case in chosen])


@cases()
def test_training_matrix(build, case):
    frame = build(case["right"])
    assert frame.design.names == plain(case["names"])
    assert frame.design.terms == plain(case["terms"])
    assert frame.rows.tolist() == case["rows"]
    assert_allclose(frame.x, np.reshape(case["x"], frame.x.shape), rtol=1e-9, atol=1e-10)
    assert frame.x.flags.f_contiguous


@cases("new")
def test_new_data(build, new, case):
    rows = build(case["right"]).design.apply(new)
    expected = np.array(case["new"], dtype=float).reshape(rows.x.shape)
    assert_allclose(rows.x, expected, rtol=1e-9, atol=1e-10)


@cases("strata")
def test_strata(build, case):
    strata = build(case["right"]).strata
    assert list(strata.levels) == case["strata_levels"]
    assert [strata.levels[code] for code in strata.codes] == case["strata"]


@cases("offset")
def test_offset(build, case):
    assert_allclose(build(case["right"]).offset, case["offset"], rtol=1e-9)


@cases()
def test_a_saved_design_gives_single_rows_their_training_columns(build, train, case):
    frame = build(case["right"])
    saved = json.loads(json.dumps(frame.design.to_dict(), allow_nan=False))
    for design in Design.from_dict(saved), pickle.loads(pickle.dumps(frame.design)):
        assert design.to_dict() == saved
        for i in (0, -1):
            rows = design.apply(train.iloc[[frame.rows[i]]][design.variables])
            assert_allclose(rows.x[0], frame.x[i], rtol=1e-12, atol=1e-14)
            if frame.strata:
                assert_array_equal(rows.strata.codes, frame.strata.codes[[i]])
        assert design.apply(train[:0]).x.shape == (0, len(case["names"]))


def test_formulas_drawn_at_random(build):
    drawn, wrong = json.loads((Path(__file__).parent / "fixtures" / "drawn.json").read_text()), []
    for case in drawn:
        frame = build(case["right"])
        sums = np.sqrt(np.arange(1, len(frame.x) + 1)) @ frame.x
        if frame.design.names != plain(case["names"]) or not np.allclose(sums, case["sums"], rtol=1e-8, atol=1e-8):
            wrong.append(case["right"])
    assert len(drawn) > 100 and not wrong, "\n".join(sorted(wrong, key=len))
