"""Formulas and rows that would fit a model that nobody meant."""

import tracemalloc

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

RANDOM, N = np.random.default_rng(5), 240
DATA = pd.DataFrame({"t": RANDOM.exponential(size=N), "e": RANDOM.random(N) < 0.8, "x": RANDOM.uniform(0, 10, N)})
GROUPED = DATA.assign(g=np.resize(["one", "two", "three"], N))


@pytest.fixture(params=["memory", "dask"])
def held(request):
    with dask.config.set(scheduler="sync"):
        yield (lambda data: data) if request.param == "memory" else (lambda data: dd.from_pandas(data, 3))


def two_rows_each(first_end):
    """Every subject's first row ends in `first_end`, and the second in death."""
    first = DATA.assign(id=DATA.index, start=0.0, to=first_end)
    second = first.assign(start=DATA.t, t=DATA.t + DATA.x, to="dead")
    return pd.concat([first, second], ignore_index=True)


@pytest.mark.parametrize(
    "fitter, right",
    [(ss.coxph, "x + cluster(id)"), (ss.coxph, "x"), (ss.survfit, "1"), (ss.mtlr, "x"), (ss.survtree, "x")],
)
def test_rows_after_an_event_are_refused(fitter, right):
    with pytest.raises(ss.InputError, match="multi-state"):
        fitter(f"Surv(start, t, factor(to)) ~ {right}", two_rows_each(np.where(DATA.e, "ill", "none")))


def test_rows_after_an_event_on_dask_and_on_coarse_times(held):
    rows = two_rows_each(np.where(DATA.e, "ill", "none"))
    with pytest.raises(ss.InputError, match="multi-state"):
        ss.mtlr("Surv(start, t, factor(to)) ~ x", held(rows))
    coarse = rows.assign(start=np.ceil(rows.start), t=np.ceil(rows.t) + (rows.start > 0))
    with pytest.warns(ss.DataWarning, match="multi-state"):
        ss.survfit("Surv(start, t, factor(to)) ~ 1", coarse)
    ill = two_rows_each("ill")
    with pytest.raises(ss.InputError, match="multi-state"):
        ss.survfit(
            "Surv(ceiling(9 * start), ceiling(9 * t) + (start > 0), factor(to), censored = 0) ~ 1",
            ill.assign(to=1 + (ill.start > 0)),
        )
    with pytest.raises(ss.InputError, match="multi-state"):
        ss.survfit("Surv(t, factor(to)) ~ 1", rows, id="id")


def test_blank_text_is_no_cluster(held):
    with pytest.raises(ss.InputError, match="id has blank text"):
        ss.coxph("Surv(t, e) ~ x + cluster(id)", held(DATA.assign(id=np.resize(["", *"abcdefghij"], N))))


def test_split_rows_and_late_entry_in_clusters_are_competing_risks():
    assert ss.coxph("Surv(start, t, factor(to)) ~ x + cluster(id)", two_rows_each("none")).nevent == N
    late = GROUPED.assign(start=DATA.x, t=DATA.x + DATA.t, to=DATA.e * (1 + DATA.index % 2), site=DATA.index % 30)
    late["start"] /= 10
    assert ss.coxph("Surv(start, t, factor(to)) ~ g + cluster(site)", late).n == N


@pytest.mark.parametrize("fitter", [ss.coxph, ss.survfit, ss.survreg])
@pytest.mark.parametrize("term", ["(1 + x | e)", "(x | g:e)"])
def test_random_slopes_are_refused(held, fitter, term):
    with pytest.raises(ss.FormulaError, match="random effect"):
        fitter(f"Surv(t, e) ~ x + {term}", held(GROUPED))


def test_either_of_two_conditions_is_a_covariate():
    bare, wrapped = (ss.coxph(f"Surv(t, e) ~ {i}(x > 7 | g == 'one')", GROUPED) for i in ("", "I"))
    assert_allclose(bare.coef, wrapped.coef)


def test_time_on_both_sides(held):
    for formula in ("Surv(t / 2, e) ~ x:log(t)", "Surv(0, t, e) ~ I(t > 1):x"):
        with pytest.warns(ss.DataWarning, match="t is on both sides"):
            ss.coxph(formula, held(DATA))
    for formula in ("Surv(x, x + t, e) ~ x", "Surv(end - x, e) ~ x"):
        assert ss.coxph(formula, held(DATA.assign(end=DATA.x + DATA.t))).n == N


@pytest.mark.parametrize(
    "numbers", [np.arange(N), 7 * np.arange(N), RANDOM.permutation(5 * N)[:N]], ids=["plain", "gaps", "mixed"]
)
def test_a_row_number_through_the_dot(held, numbers):
    data = DATA.assign(row=numbers, age=RANDOM.integers(20, 90, N))
    if isinstance(held(data), pd.DataFrame) or numbers[0] == 0:
        with pytest.warns(ss.DataWarning, match="`.` includes row,"):
            ss.coxph("Surv(t, e) ~ .", held(data))
    assert len(ss.coxph("Surv(t, e) ~ . + row", held(data)).coef) == 3


@pytest.mark.parametrize("bad, message", [("", "blank text"), (" ", "blank text"), ("One ", "has both")])
@pytest.mark.parametrize("fitter, right", [(ss.coxph, "g"), (ss.coxph, "x + strata(g)"), (ss.survfit, "g")])
def test_groups_and_strata_are_checked_like_covariates(held, fitter, right, bad, message):
    data = GROUPED.assign(g=GROUPED.g.mask(DATA.index > 200, bad), early=DATA.index <= 200)
    with pytest.raises(ss.InputError, match=message):
        fitter(f"Surv(t, e) ~ {right}", held(data))
    assert fitter(f"Surv(t, e) ~ {right}", held(data), subset="early").n == 201
    with pytest.raises(ss.InputError, match=message):
        ss.survdiff("Surv(t, e) ~ I(x > 5) + strata(g)", data)


def test_advice_quotes_the_marker_as_it_was_typed():
    with pytest.raises(ss.InputError, match="correcting ' '"):
        ss.coxph("Surv(t, e) ~ x", DATA.assign(x=DATA.x.astype(str).mask(DATA.index == 3, " ")))


def test_the_reference_level_has_rows(held):
    fit = ss.coxph("Surv(t, e) ~ g", held(GROUPED.astype({"g": "category"}).query("g != 'one'")))
    assert "g = three" in str(fit.summary())
    assert fit.coef["gtwo"] == pytest.approx(ss.coxph("Surv(t, e) ~ g", GROUPED.query("g != 'one'")).coef["gtwo"])


@pytest.mark.parametrize("basis", ["ns(x, df = 4)", "bs(x, df = 5)"])
def test_knots_that_a_subset_does_not_reach_are_learnt_from_it(held, basis):
    fit = ss.coxph(f"Surv(t, e) ~ {basis}", held(DATA.assign(high=DATA.x > 7)), subset="high")
    assert_allclose(fit.coef, ss.coxph(f"Surv(t, e) ~ {basis}", DATA[DATA.x > 7]).coef, rtol=1e-5)


@pytest.mark.parametrize("fitter", [ss.coxph, ss.survreg, ss.propodds, ss.aftrank])
def test_a_fitters_limit_comes_before_the_matrix(fitter):
    data = pd.DataFrame({"t": np.arange(1.0, 6001), "g": np.arange(6000)})
    tracemalloc.start()
    try:
        with pytest.raises(ss.InputError, match="5,999 columns"):
            fitter("Surv(t) ~ factor(g)", data)
        assert tracemalloc.get_traced_memory()[1] < 50e6  # the matrix would take 288 MB
    finally:
        tracemalloc.stop()
