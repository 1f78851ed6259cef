"""survfit and survdiff give the numbers of R's survival package, which reference.R recorded."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import survstat as ss

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


def read(name):
    d = ss.datasets.load(name)
    row = np.arange(len(d))
    d = d.assign(**{column: d[column].astype(str) for column in d.select_dtypes("category")})
    late = np.floor(d["time"] * (row % 4) / 5) if "time" in d else 0
    return d.assign(whole=1 + row % 3, part=0.3 + row % 7 / 4, family=row % 10, late=late)


def each(kind):
    cases = REFERENCE[kind]
    ids = [f"{case['formula']} {case.get('options') or case.get('rho', '')}" for case in cases]
    return pytest.mark.parametrize("case", cases, ids=ids)


def same(table, columns, what):
    for name, want in columns.items():
        assert_allclose(table[name], np.array(want, dtype=float), rtol=1e-8, atol=1e-10, err_msg=f"{what}: {name}")


@pytest.mark.filterwarnings("ignore:time - 50 is negative:survstat._util.errors.DataWarning")
@pytest.mark.filterwarnings("ignore:time is on both sides:survstat._util.errors.DataWarning")
@pytest.mark.filterwarnings("ignore:.*rest on only")
@each("survfit")
def test_survfit(case):
    fit, times = ss.survfit(case["formula"], read(case["data"]), **dict(case["options"])), case["times"]
    assert fit.strata == (case["strata"] or ["all"])
    same(fit.summary().table.iloc[case["some"]], case["events"], "events")
    assert list(fit.table) == list(case["table"])
    # R is wrong in these two, which tests/test_right_inference.py and tests/test_coverage.py hold to the truth.
    wrong = {"n_risk"} if fit.response.entry is not None else set()
    wrong |= {"se(rmean)"} if fit.robust else set()
    tables = ("at", "extended", "table", "restricted", "individual")
    case = case | {key: {name: want for name, want in case[key].items() if name not in wrong} for key in tables}
    same(fit.summary(times).table, case["at"], "times")
    same(fit.summary(times, extend=True).table, case["extended"], "extended")
    same(fit.table, case["table"], "table")
    same(fit.summary(rmean=times[2]).groups, case["restricted"], "restricted")
    same(fit.summary(rmean="individual").groups, case["individual"], "individual")
    same(fit.quantile().rename(columns={"time": "quantile"}), case["quantile"], "quantile")


@each("survdiff")
def test_survdiff(case):
    test = ss.survdiff(case["formula"], read(case["data"]), rho=case["rho"])
    assert list(test.n.index) == case["groups"] and test.df == len(case["groups"]) - 1
    for name in ("n", "obs", "exp", "var", "chisq", "pvalue"):
        assert_allclose(getattr(test, name), case[name], rtol=1e-8, atol=1e-10, err_msg=name)
