"""pyears and survexp: definitions, units, and refusals."""

import numpy as np
import pandas as pd
import pytest
from cohort_data import LIFE, D
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import survstat as ss

YEARS = {"ratetable": LIFE, "unit": "years"}


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 30), st.booleans()), min_size=1, max_size=8))
def test_each_band_gets_its_overlap_and_an_event_the_band_that_it_ends(rows):
    age, time, died = np.array([(10, 1, 0), *rows]).T
    edges = np.array([5, 10, 30, 45])
    data = {"age": age / 10, "time": time / 10, "died": died}  # tenths, whose sums are rounded
    result = ss.pyears("Surv(time, died) ~ tcut(age, c(0.5, 1, 3, 4.5))", data, scale=0.1)
    overlap = (np.minimum(age + time, edges[1:, None]) - np.maximum(age, edges[:-1, None])).clip(0)
    events = (died * (age + time > edges[:-1, None]) * (age + time <= edges[1:, None])).sum(axis=1)
    want = np.array([overlap.sum(axis=1), (overlap > 0).sum(axis=1), events]).T
    assert_allclose(result.table[["pyears", "n", "event"]], want[overlap.any(axis=1)])
    assert_allclose(result.offtable, time.sum() - overlap.sum(), atol=1e-9)


def test_days_dates_and_probabilities_give_what_years_and_rates_do():
    want = ss.survexp("time ~ 1", D.assign(year=2000), method="individual.h", **YEARS)
    data = pd.DataFrame({"days": pd.to_timedelta(D.time * 365.25, "D"), "born": D.age * 12, "sex": D.sex.str.upper()})
    life = LIFE.assign(qx=-np.expm1(-LIFE.rate), sex=LIFE.sex.map({"f": "female", "m": "male"})).drop(columns="rate")
    rmap = {"age": "born / 12", "year": "as.Date('2000-01-01')"}
    got = ss.survexp("days ~ 1", data, ratetable=life[::-1], rmap=rmap, unit="days", method="individual.h")
    assert_allclose(got, want)
    total = ss.pyears("Surv(time, status) ~ 1", D.assign(year=2000), **YEARS).expected
    assert_allclose(total, want.sum())


@pytest.mark.parametrize("method", ["ederer", "hakulinen", "conditional"])
def test_whole_weights_are_repeated_rows(method):
    options = YEARS | {"method": method, "times": [1, 7]}
    repeated = ss.survexp("time ~ sex", D.loc[D.index.repeat(D.w)], **options)
    assert_allclose(ss.survexp("time ~ sex", D, weights="w", **options).surv, repeated.surv)


def test_the_limits_of_a_rate_and_of_a_mortality_ratio_cover():
    rng = np.random.default_rng(0)
    true = rng.exponential(1 / 0.15, 20_000)
    data = {"time": np.minimum(true, 3), "died": true < 3, "study": np.arange(20_000) % 200}
    rates = ss.pyears("Surv(time, died) ~ study", data, scale=1, ratetable={"rate": [0.1]}, unit="years").rates()
    assert 0.93 <= rates.eval("lower < 0.15 < upper").mean() <= 0.99
    assert_allclose(rates[["smr", "smr_lower", "smr_upper"]], 10 * rates[["rate", "lower", "upper"]])


def test_results_print_and_plot_with_the_users_text_as_it_is():
    data = D.assign(arm=np.where(D.z, "<b>$a$", "b"))
    rates = ss.pyears("Surv(time, status) ~ tcut(0, c(0, 2, 20)) + arm", data, scale=1, **YEARS)
    expected = ss.survexp("time ~ arm", data, **YEARS)
    for result in (rates, expected):
        assert "<b>$a$" in str(result) and "<b>" not in result._repr_html_()
        assert "<b>$a$" in result.plot().get_legend().get_texts()[0].get_text()
    assert rates.pyears.unstack().shape == (2, 2)
    assert expected.table.columns.tolist() == ["group", "time", "n_risk", "surv"]


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (D, {"unit": None}, "say what follow-up is measured in"),
        (D.assign(age=D.age * 365), {}, "age must be in years"),
        (D.assign(year=11000), {}, "far outside"),
        (D.assign(sex=1), {}, "sex is '1' in data"),
        (D.drop(columns="sex"), {}, "say what it is in rmap"),
        (D, {"ratetable": LIFE[1:]}, "one row for each combination"),
        (D, {"ratetable": LIFE.assign(rate=-1)}, "numbers from 0"),
        (D.assign(time=-1), {}, "negative or infinite in row 0"),
    ],
)
def test_refusals(data, options, words):
    for function in (ss.pyears, ss.survexp):
        with pytest.raises(ss.InputError, match=words):
            function("time ~ 1", data, **YEARS | options)
