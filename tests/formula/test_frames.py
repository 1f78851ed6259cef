"""Frames other than pandas' own, and columns whose names are not R's."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import survstat as ss
from survstat.formula import Design, model_frame

RANDOM, N = np.random.default_rng(8), 120
DATA = pd.DataFrame(
    {
        "t": RANDOM.exponential(size=N),
        "e": RANDOM.random(N) < 0.8,
        "x": RANDOM.normal(size=N),
        "g": pd.Categorical.from_codes(RANDOM.integers(-1, 3, N), ["low", "mid", "high"]),
        "to": pd.Categorical.from_codes(np.resize([2, 0, 1], N), ["waiting", "moved", "died"]),
    }
)
ARROW = pa.Table.from_pandas(DATA)
POLARS = pl.from_arrow(ARROW).cast({name: pl.Enum(DATA[name].cat.categories) for name in ("g", "to")})
FRAMES = {
    "pyarrow": lambda: ARROW,
    "batch": lambda: ARROW.to_batches()[0],
    "stream": ARROW.to_reader,
    "arrow in pandas": lambda: ARROW.to_pandas(types_mapper=pd.ArrowDtype),
    "arrays": lambda: {name: ARROW[name].combine_chunks() for name in ARROW.column_names},
    "polars": lambda: POLARS,
    "lazy": POLARS.lazy,
}


@pytest.mark.parametrize("form", FRAMES)
def test_levels_and_nulls_survive(form):
    formula, make = "Surv(t, to) ~ x + g", FRAMES[form]
    fit, expected = ss.coxph(formula, make()), ss.coxph(formula, DATA)
    pd.testing.assert_series_equal(fit.coef, expected.coef)
    assert fit.causes == ("moved", "died") and fit.counts == expected.counts
    assert_array_equal(fit.predict(make(), "prob_event"), expected.predict(DATA, "prob_event"))


@pytest.mark.parametrize("form", FRAMES)
@pytest.mark.filterwarnings("ignore:.*rest on only")
def test_what_takes_some_rows_or_reads_twice(form):
    formula, make = "Surv(t, e) ~ x + g", FRAMES[form]
    fit = ss.coxph(formula, DATA)
    for task in (
        lambda data: ss.cross_validate(ss.coxph, formula, data, metrics="concordance", verbose=None).scores,
        lambda data: ss.permutation_importance(fit, data, n_repeats=1, verbose=None).table,
        lambda data: ss.evaluate(fit, data)["concordance"],
        lambda data: ss.survfit("Surv(t, e) ~ g", data, cluster="to").table["events"],
        lambda data: ss.survsplit(formula, data, [1])["x"].astype(float),
    ):
        assert_allclose(task(make()), task(DATA))


@pytest.mark.filterwarnings("ignore:.*in the order of the rows")  # as they are in one partition
def test_arrow_dictionaries_on_dask():
    with dask.config.set(scheduler="sync"):
        fit = ss.mtlr("Surv(t, to) ~ x + g", dd.from_pandas(FRAMES["arrow in pandas"](), 3), C1=1, nintervals=3)
    assert fit.causes == ("moved", "died") and fit.xlevels == {"g": ["low", "mid", "high"]}
    assert fit.n == DATA.g.count()


def test_sql_intervals_count_in_days():
    spans = pa.array([(0, 2, 43_200 * 10**9), None, (0, 1, 0)], pa.month_day_nano_interval())
    assert_array_equal(ss.Surv(spans).time, [2.5, np.nan, 1])


def test_a_repeated_name_in_arrow():
    with pytest.raises(ss.InputError, match="more than one column"):
        ss.coxph("Surv(t, e) ~ x", ARROW.append_column("x", ARROW["t"]))


def test_records():
    records = [{key: value for key, value in row.items() if pd.notna(value)} for row in DATA.to_dict("records")]
    fit = ss.coxph("Surv(t, e) ~ x + g", records)
    assert fit.loglik == pytest.approx(ss.coxph("Surv(t, e) ~ x + g", DATA).loglik)
    assert fit.predict([{"x": 1, "g": "low"}]).equals(fit.predict({"x": 1, "g": "low"}))


@pytest.mark.parametrize("dtype, first", [(pl.Int64, 2**60), (pl.Int128, 2**100), (pl.Decimal(38, 0), 2**100)])
def test_long_integers_beside_a_null(dtype, first):
    data = pl.DataFrame({"t": [1, 2, 3], "id": pl.Series([first, first + 1, None], dtype=pl.Int128).cast(dtype)})
    frame = model_frame("Surv(t) ~ factor(id)", data, fitter="any")
    assert frame.design.xlevels == {"factor(id)": [str(first), str(first + 1)]} and frame.n_missing == 1


@pytest.mark.parametrize("name", ["*", "^x.*$"])
def test_names_that_polars_takes_for_patterns(name):
    data = pl.DataFrame({"t": DATA.t, name: DATA.x.to_list()})
    scores = [
        ss.cross_validate(ss.coxph, "Surv(t) ~ .", each, metrics="concordance", verbose=None).scores
        for each in (data, DATA[["t", "x"]])
    ]
    assert_allclose(*scores)


GENES = DATA.drop(columns="to").rename(columns={"x": "HLA-A", "g": "my group"})
DOT = "Surv(t, e) ~ ."


def test_plain_names_are_returned():
    fit = ss.coxph(DOT + " + `HLA-A`:`my group`", GENES)
    assert list(fit.coef.index[:4]) == ["HLA-A", "my groupmid", "my grouphigh", "HLA-A:my groupmid"]
    assert fit.terms == ["HLA-A", "my group", "HLA-A:my group"] and list(fit.xlevels) == ["my group"]
    assert set(ss.survtree(DOT, GENES).importance.index) == {"HLA-A", "my group"}


@pytest.mark.parametrize("name", ["HLA-A", "`HLA-A`"])
def test_names_are_taken_with_or_without_backticks(name):
    fit = ss.coxph(DOT, GENES)
    for hypothesis in (name, f"{name} = 0"):
        assert fit.wald_test(hypothesis).chisq == pytest.approx((fit.coef["HLA-A"] / fit.se["HLA-A"]) ** 2)
    assert ss.coxph(DOT, GENES, init={name: 0.5}, maxit=0).coef["HLA-A"] == 0.5
    assert ss.coxnet(DOT, GENES, penalty_factor={name: 0}, lambdas=[1.0]).penalty_factor["HLA-A"] == 0
    assert ss.survboost(DOT, GENES, learner="linear", mandatory=name, n_rounds=1).mandatory == ["HLA-A"]


def test_a_saved_design_keeps_its_names_and_its_status():
    data = GENES.assign(e=np.where(DATA.e, "Dead", "Survived"))
    saved = model_frame("Surv(t, factor(e), censored = 'Dead') ~ `HLA-A`", data, fitter="any").design.to_dict()
    design = Design.from_dict(saved | {"formula": "Surv(t, factor(e)) ~ `HLA-A`", "names": ["`HLA-A`"]})
    assert design.names == ["`HLA-A`"]
    assert_array_equal(design.response(data).event, ~DATA.e)
