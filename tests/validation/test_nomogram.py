"""Nomograms give rms's points, and reading one gives the fit's predictions."""

import numpy as np
import pandas as pd
import pytest
from contract_models import simulated
from numpy.testing import assert_allclose
from scipy.special import ndtr, ndtri
from validation_data import R, untied

import survstat as ss
from survstat._util.ticks import monotone_pieces, round_ticks


def test_against_rms():
    data = untied("gbsg")[0]
    fit = ss.coxph("Surv(time, event) ~ rcs(age, c(40, 50, 65)) + log(nodes) + hormon", data)
    values = {"age": range(25, 81, 5), "nodes": [1, 2, 5, 10, 50]}
    result = ss.nomogram(fit, data, 1500, values=values)
    points = result.table.set_index(["variable", "value"])["points"]
    dip = points["age"][50]  # rms puts 0 at the least of the ticks, and we at the least of the curve
    assert_allclose(points["age"][list(values["age"])] - dip, R["nomogram"]["age"], atol=1e-3)
    assert_allclose(points["nodes"], R["nomogram"]["nodes"], atol=1e-3)
    assert_allclose(points["hormon"], R["nomogram"]["hormon"], atol=1e-3)
    totals = result.totals.set_index("probability")["points"]
    assert_allclose(totals[[0.2, 0.5, 0.7]] - dip, R["nomogram"]["totals"], atol=0.01)


@pytest.mark.parametrize(
    ("fitter", "formula", "options"),
    [
        (ss.coxph, "Surv(time, event) ~ poly(a, 2) + factor(b) + g + offset(known)", {}),
        (ss.coxph, "Surv(time, event) ~ a * g + b + strata(site)", {}),
        (ss.coxph, "Surv(t1, t2, type='interval2') ~ a + g", {}),
        (ss.survreg, "Surv(time, event) ~ a + b * g + strata(site)", {"dist": "lognormal"}),
        (ss.propodds, "Surv(time, event) ~ a + g", {}),
        (ss.coxnet, "Surv(time, event) ~ a + b + g", {"nlambda": 5}),
        (ss.crr, "Surv(time, cause) ~ a + g", {"cause": "relapse"}),
    ],
)
def test_reading_it_gives_the_prediction(fitter, formula, options):
    data = simulated()
    fit = fitter(formula, data, **options)
    result = ss.nomogram(fit, data, [4, 9])
    assert result.table["points"].between(-0.01, 100.01).all()
    read = 0
    for seed in range(8):
        row = {"site": "west"}
        ticks = result.table.sample(frac=1, random_state=seed).drop_duplicates("variable")
        for tick in ticks.itertuples():
            row[tick.variable] = tick.value
            row |= dict([tick.given.split(" = ")] if tick.given else [])
        curves = fit.curves([row])
        for (time, stratum), scale in result.totals.groupby(["time", "stratum"]):
            scale = scale.sort_values("points")
            total = ticks["points"].sum()
            if "east" not in stratum and scale["points"].min() < total < scale["points"].max():
                expected = curves.incidence(time, "relapse") if fitter is ss.crr else curves.survival(time)
                found = ndtr(np.interp(total, scale["points"], ndtri(scale["probability"])))  # as the eye would
                assert found == pytest.approx(expected.item(), abs=0.01)
                read += 1
    assert read > 4


def test_titles_ranges_and_labels_that_do_not_collide():
    data = simulated().rename(columns={"g": "my $g$"})
    data["centre"] = pd.Series(np.arange(240) % 12).map("centre {}".format)
    fit = ss.coxph("Surv(time, event) ~ cut(a, c(-9, 0, 9)) + `my $g$` + centre", data)
    result = ss.nomogram(fit, data, {"5-year risk": 5}, labels={"a": "Age <b>"}, risk=True)
    assert result.table["value"][0] == f"{data.a.min():g} to {data.a[data.a <= 0].max():g}"
    assert result.totals.sort_values("points")["probability"].is_monotonic_increasing
    assert "Age &lt;b&gt;" in result._repr_html_()
    ax = result.plot()
    titles = [label.get_text() for label in ax.get_yticklabels()]
    assert titles == ["Points", "Age <b>", "my $g$", "centre", "Total points", "5-year risk"]
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent().padded(-1) for text in ax.texts]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_step_in_a_number_is_not_drawn_as_a_slope():
    data = simulated()
    table = ss.nomogram(ss.coxph("Surv(time, event) ~ ifelse(a > 0, 1, 0)", data), data, 5).table
    assert table["points"].round().tolist() == [0, 100] and table["value"].str.contains(" to ").all()


def test_any_kind_of_frame_and_a_saved_fit(tmp_path):
    polars = pytest.importorskip("polars")
    data = simulated().drop(columns="cause").assign(big=lambda rows: rows.b > 2)
    data.loc[:3, "a"] = np.nan
    fit = ss.coxph("Surv(time, event) ~ a * g + big + strata(site)", data)
    expected = ss.nomogram(fit, data, 5)
    fit.save(tmp_path / "fit")
    for rows in (polars.from_pandas(data), data.convert_dtypes().set_axis(["same"] * 240), data.to_dict("list")):
        found = ss.nomogram(ss.load(tmp_path / "fit"), rows, 5)
        pd.testing.assert_frame_equal(found.table, expected.table)
        pd.testing.assert_frame_equal(found.totals, expected.totals)


@pytest.mark.parametrize(
    ("fitter", "right", "options", "words"),
    [
        (ss.survtree, "a + b + g", {}, "sum over"),
        (ss.aareg, "a + b", {}, "one score"),
        (ss.coxph, "1", {}, "with covariates"),
        (ss.coxph, "a + (1 | family)", {}, "random effect"),
        (ss.coxph, "a + strata(family)", {}, "room for"),
        (ss.coxph, "a", {"values": {"b": [1]}}, "keys are among a"),
        (ss.coxph, "log(b + 1)", {"values": {"b": [-2, 1]}}, "undefined"),
        (ss.coxph, "a", {"times": 1e-9}, "same for every row"),
    ],
)
def test_refusals(fitter, right, options, words):
    data = simulated()
    with pytest.raises(ss.InputError, match=words):
        ss.nomogram(fitter(f"Surv(time, event) ~ {right}", data), data, **{"times": 5} | options)


def test_ticks():
    values = np.geomspace(1, 50, 300)
    assert round_ticks(values, values, 6).tolist() == [10, 20, 30, 40, 50]
    ticks = round_ticks(values, 25 * np.log(values), 6, whole=True)
    assert {1, 2, 3, 10, 20} < set(ticks) < set(range(51)) and np.diff(25 * np.log(ticks)).min() >= 6
    assert monotone_pieces(np.array([3, 1, 1, 2, 4, 0]), 0) == [slice(0, 3), slice(2, 5), slice(4, 6)]


def test_scales_end_at_round_numbers_and_reach_the_highest_risks():
    random = np.random.default_rng(0)
    age = random.uniform(26.3, 78.4, 500)
    data = {"age": age, "x": random.normal(size=500)}
    data["time"] = random.exponential(np.exp(-(age - 50) / 25 - data["x"]))
    result = ss.nomogram(ss.coxph("Surv(time) ~ age + x", data), data, 1)
    assert not (result.table.query("variable == 'age'")["value"] % 1).any()
    assert result.totals["probability"].min() <= 0.05
