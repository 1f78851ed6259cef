"""Rubin's rules against mice, and the fits that cannot be pooled. reference.R made the numbers."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

R = json.loads(Path(__file__).with_name("reference.json").read_text())["pooling"]
Y = "Surv(time, status) ~ "
VETERAN = ss.datasets.load("veteran")
ROW = np.arange(1, len(VETERAN) + 1)
IMPUTED = [
    VETERAN.assign(age=VETERAN.age + 9 * np.sin(k * ROW), karno=VETERAN.karno + 12 * np.cos(k * ROW))
    for k in range(1, 7)
]


def pooled(right="celltype + age + karno", fitter=ss.coxph, count=6, **options):
    return ss.pool(fitter(Y + right, data, **options) for data in IMPUTED[:count])


@pytest.mark.parametrize("fitter", ["coxph", "survreg"])
def test_against_mice(fitter):
    table = pooled(fitter=getattr(ss, fitter)).table
    for column, want in R[fitter].items():
        assert_allclose(table[column], want, rtol=2e-4, err_msg=column)


@pytest.mark.parametrize(("name", "terms"), [("celltype", "celltype"), ("numbers", ["age", "karno"])])
def test_several_parameters_against_mice(name, terms):
    test = pooled().wald_test(terms)
    assert_allclose([*test, test.pvalue], R[name], rtol=1e-4)


@pytest.mark.parametrize("count", [2, 6])
def test_tests_contrasts_and_the_table_agree(count):
    result = pooled(count=count)
    row = result.table.loc["karno"]
    assert result.wald_test("karno").pvalue == pytest.approx(row["p"])
    contrast = result.contrast({"karno": 1}, {"karno": 0}).iloc[0]
    assert_allclose(contrast[["se", "lower", "p", "df"]], row[["se", "ratio_lower", "p", "df"]])
    line = ss.regression_table(result).table.set_index("variable").loc["karno"]
    assert_allclose([line["lower"], line["p"], line["n"]], [row["ratio_lower"], row["p"], 137])
    pair = result.contrast({"celltype": "large"}, {"celltype": "squamous"})
    assert result.wald_test("celltypelarge = celltypesquamous").pvalue == pytest.approx(pair["p"].item())
    assert 0 < result.wald_test(["age", "karno"]).denominator_df < result.dfcom
    assert_allclose(np.diag(result.vcov), result.se**2)
    assert_allclose(np.exp(result.confint().loc["karno", "lower"]), row["ratio_lower"])


def test_equal_imputations_add_nothing():
    fit = ss.coxph(Y + "celltype + s(karno)", VETERAN)
    result = ss.pool([fit] * 3, dfcom=1e9)
    assert_allclose(result.se, fit.se)
    for term in fit.terms:
        assert result.wald_test(term).pvalue == pytest.approx(fit.wald_test(term).pvalue, rel=1e-3)


def test_what_it_shows():
    result = pickle.loads(pickle.dumps(pooled("celltype + rcs(age, c(45, 60, 70)) + ns(diagtime, 2)")))
    assert "Imputations: 6" in str(result) and "fmi" in result._repr_html_()
    assert result.summary().terms["df"].tolist() == [3, 2, 2]
    assert result.plot().get_xlabel() == "Hazard ratio (95% CI)"
    x, y = result.plot_ratio("age", VETERAN, 60).lines[0].get_data()
    assert_allclose(np.log(y), np.mean([f.contrast({"age": x}, {"age": 60})["estimate"] for f in result.fits], axis=0))
    assert pooled("age + tt(age)", tt="x * t").contrast({"age": 1}, {"age": 0}, times=[5, 50])["df"].gt(1).all()


@pytest.mark.parametrize(
    "term", ["rcs(age, 3)", "ns(age, df = 2)", "poly(age, 2)", "pspline(age)", "scale(age)", "cut(age, 2)"]
)
def test_columns_that_each_imputation_defines_are_refused(term):
    with pytest.raises(ss.InputError, match=rf"fits 1 and 2 .*{term.split('(')[0]}\(age.* took its knots"):
        pooled(term, count=2)


def test_other_differences_are_refused_by_name():
    def fit(right="celltype", data=VETERAN, fitter=ss.coxph, **options):
        return fitter(Y + right, data, **options)

    reordered = VETERAN.assign(celltype=pd.Categorical(VETERAN.celltype, sorted(set(VETERAN.celltype))[::-1]))
    causes = ss.datasets.load("mgus2")
    for fits, message in [
        (
            [fit(), fit(data=VETERAN[VETERAN.celltype != "large"].astype({"celltype": str}))],
            "celltype has other levels",
        ),
        ([fit(), fit(data=reordered)], "celltype has other levels"),
        ([fit(), fit("celltype + strata(trt)")], "different formulas"),
        ([fit(), ss.coxph("Surv(diagtime, status) ~ celltype", VETERAN)], "different formulas"),
        ([fit(), fit(fitter=ss.propodds)], "different models"),
        ([fit(fitter=ss.survreg, dist=dist) for dist in ("weibull", "lognormal")], "differ in dist"),
        ([fit("tt(age)", tt=tt) for tt in ("x * t", "x * log(t)")], "differ in tt"),
        ([ss.crr("Surv(etime, factor(cause)) ~ age", causes, cause=c) for c in ("pcm", "death")], "differ in cause"),
        ([fit()], "at least two"),
        (fit(), "at least two"),
        ([fit(fitter=ss.survfit)] * 2, "list of regressions"),
    ]:
        with pytest.raises(ss.InputError, match=message):
            ss.pool(fits)
