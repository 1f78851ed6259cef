"""Shapley values, against their definition."""

import itertools
import math
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from contract_models import simulated
from matplotlib.patches import FancyArrow
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import survstat as ss
from survstat.explaining import games

D = simulated(300).assign(w=np.arange(300) % 3 + 1)
MANY = ["a", "b", "g", "site", "known", "start", "w"]
RESPONSE = "Surv(time, event) ~ "
TIME = 5


def explain(fit, newdata, background=D, **options):
    return ss.explain(fit, newdata, TIME, background, verbose=None, **options)


def by_definition(fit, newdata, background, sets, cause=None):
    """Rows x sets of columns: each set's gain, averaged over the coalitions with Shapley's weights."""
    p = len(sets)
    worth = {}
    for members in itertools.product([False, True], repeat=p):
        own = [name for names in itertools.compress(sets, members) for name in names]
        mixed = newdata[own].merge(background.drop(columns=own), how="cross")
        worth[members] = fit.curves(mixed).incidence(TIME, cause).reshape(len(newdata), -1).mean(axis=1)
    values = np.zeros((len(newdata), p))
    for members, j in itertools.product(worth, range(p)):
        if not members[j]:
            joined = (*members[:j], True, *members[j + 1 :])
            values[:, j] += (worth[joined] - worth[members]) / (p * math.comb(p - 1, sum(members)))
    return values


@pytest.fixture(scope="module")
def many():
    return ss.coxph(RESPONSE + "a * b + g + site + known + start + w", D)


def test_exact_values_by_variable_whatever_its_terms():
    fit = ss.coxph(RESPONSE + "ns(a, df=2) * g + log(b + 1) + I(a * b) + strata(site) + offset(known)", D)
    why = explain(fit, D[:4], D[10:40])
    assert why.n_permutations == 0 and set(why.values) == {"a", "g", "b", "site", "known"}
    assert_allclose(why.values, by_definition(fit, D[:4], D[10:40], [[name] for name in why.values]), atol=1e-9)
    assert why.base == pytest.approx(fit.curves(D[10:40]).incidence(TIME).mean())


def test_causes_have_their_own_values_which_add_up_to_any_events():
    fit = ss.coxph("Surv(time, cause) ~ a + g", D)
    death = explain(fit, D[:3], D[:20], cause="death")
    assert_allclose(death.values, by_definition(fit, D[:3], D[:20], [["a"], ["g"]], "death"), atol=1e-9)
    both = death.values + explain(fit, D[:3], D[:20], cause="relapse").values
    assert_allclose(both, explain(fit, D[:3], D[:20]).values, atol=1e-9)
    assert "chance of death" in repr(death)
    assert explain(ss.crr("Surv(time, cause) ~ a", D, cause="relapse"), D[:1]).cause == "relapse"


def test_estimates_add_up_and_come_close(many):
    why = explain(many, D[:5], D[:100])
    truth = by_definition(many, D[:5], D[:100], [[name] for name in why.values])
    assert why.n_permutations == 100
    assert_allclose(why.base + why.values.sum(axis=1), many.curves(D[:5]).incidence(TIME)[:, 0], atol=1e-12)
    assert np.sqrt(np.mean((why.values - truth).to_numpy() ** 2)) < 0.05 * np.sqrt(np.mean(truth**2))
    assert_allclose(explain(many, D[:5], D[:100], n_permutations=300).values, truth, atol=1e-9)


def test_estimates_depend_on_the_seed_alone(many, monkeypatch):
    options = {"n_background": 10, "n_permutations": 20}
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    first = explain(many, D[:6], **options).values
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002
    assert not np.allclose(explain(many, D[:6], seed=1, **options).values, first)
    assert_allclose(explain(many, D[4:5], **options).values, first[4:5], atol=1e-12)
    monkeypatch.setattr(games, "_BLOCK_ROWS", 40)
    assert_allclose(explain(many, D[:6], **options).values, first, atol=1e-12)


def test_a_hundred_rows_stand_for_a_large_background():
    data = simulated(2000)
    fit = ss.coxph(RESPONSE + "a + b + g", data)
    truth = by_definition(fit, data[:5], data, [["a"], ["b"], ["g"]])
    why = explain(fit, data[:5], data)
    assert why.n_background == 100
    assert why.base == pytest.approx(fit.curves(data).incidence(TIME).mean(), abs=0.001)
    assert_allclose(why.values, truth, atol=0.005)


@pytest.mark.parametrize(("n", "tolerance"), [(30, 1e-9), (300, 0.01)])
def test_weights_are_repeated_rows(n, tolerance):
    fit = ss.coxph(RESPONSE + "a + g", D)
    background = D[:n]
    truth = by_definition(fit, D[:3], background.loc[background.index.repeat(background.w)], [["a"], ["g"]])
    assert_allclose(explain(fit, D[:3], background, weights="w").values, truth, atol=tolerance)


def test_sets_of_variables(many):
    why = explain(many, D[:3], D[:20], variables={"ab": ["a", "b"], "g": "g"})
    assert list(why.values) == ["ab", "g", "(others)"] and why.data.ab[0] == "..."
    assert_allclose(why.values, by_definition(many, D[:3], D[:20], [["a", "b"], ["g"], MANY[3:]]), atol=1e-9)


def test_a_lassos_unused_columns_get_zero_and_cost_nothing():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 40))).add_prefix("z")
    data = pd.concat([D[["time", "event", "a", "g", "site"]], noise], axis=1)
    fit = ss.coxnet(RESPONSE + ". - site + strata(site)", data, lambdas=[0.15])
    why = explain(fit, data[:3], data[:20])
    assert why.n_permutations == 0 and (why.values[list(noise)] == 0).all(axis=None)
    used = ["a", "g", "site"]
    assert_allclose(why.values[used], by_definition(fit, data[:3], data[:20], [[name] for name in used]), atol=1e-9)
    assert (explain(ss.coxnet(RESPONSE + "a + b", D, lambdas=[9]), D[:2]).values == 0).all(axis=None)


def test_missing_values_are_explained_by_a_model_that_takes_them():
    data = D.assign(a=D.a.mask(D.index % 4 == 0), g=D.g.mask(D.index % 3 == 0))
    fit = ss.survtree(RESPONSE + "a + g", data, keep_missing=True, max_depth=3)
    only_g = data[data.g.notna()]
    want = by_definition(fit, only_g[:5], only_g[:30], [["a"], ["g"]])
    assert_allclose(explain(fit, only_g[:5], only_g[:30]).values, want, atol=1e-9)
    why = explain(fit, data[1:12], data[:30])  # in which some mixtures lack both
    assert_allclose(why.base + why.values.sum(axis=1), fit.curves(data[1:12]).incidence(TIME)[:, 0])
    why = explain(ss.coxph(RESPONSE + "a + g", data), data[:3], data[:30])
    assert list(why.values.isna().all(axis=1)) == [True, False, False] and why.n_background == 15
    assert "1 with no prediction" in repr(why) and why.to_shap().shape == (2, 2)


def test_the_two_tables_may_differ_in_library_and_dtypes():
    data = D.assign(
        old=D.b > 2,
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(D.family, "D"),
        code=2**60 + D.w,
        grade=pd.Categorical(D.g, ["r", "p", "q"], ordered=True),
    )
    fit = ss.coxph(RESPONSE + "old + as.numeric(day) + factor(code) + grade + site", data)
    before = data.copy()
    want = by_definition(fit, data[:3], data[:12], [[name] for name in fit.variables])
    few = data[:3]
    for new in (
        few,
        pl.from_pandas(few),
        few.convert_dtypes(),
        few.to_dict("records"),
        few.astype({"site": "category"}),
    ):
        assert_allclose(explain(fit, new, data[:12]).values, want, atol=1e-9)
    assert explain(fit, few, data[:12]).plot_dependence("day", by="old").get_xlim()[0] > 2019
    assert list(explain(fit, few.set_axis(["x"] * 3), data[:12]).values.index) == ["x"] * 3
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_a_matrix_is_one_variable(form):
    def table(rows):
        return {"time": rows.time, "event": rows.event, "X": form(rows[["a", "b"]]), "g": rows.g}

    why = explain(ss.coxph(RESPONSE + "X + g", table(D)), table(D[:3]), table(D[:20]))
    want = by_definition(ss.coxph(RESPONSE + "a + b + g", D), D[:3], D[:20], [["a", "b"], ["g"]])
    assert_allclose(why.values, want, atol=1e-7)


@pytest.mark.filterwarnings("ignore:.*NaN")
def test_variables_that_cannot_be_mixed_are_named_with_the_cure():
    data = D.assign(above=D.a + D.w, half=np.where(D.g == "p", "x", "y"))
    for right, pair in [("log(above - a) + b", ["above", "a"]), ("b + strata(g, half)", ["g", "half"])]:
        fit = ss.coxph(RESPONSE + right, data)
        with pytest.raises(ss.InputError, match="must stay together"):
            explain(fit, data[:5], data[:20])
        assert explain(fit, data[:5], data[:20], variables={"pair": pair}).values.notna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"background": None}, "too few rows"),
        ({"background": D.assign(a=np.nan)}, "no rows that the model can predict"),
        ({"background": D.drop(columns="g")}, "not a column of background"),
        ({"time": [1, 2]}, "time must be"),
        ({"cause": "death"}, "only one kind of event"),
        ({"variables": {"x": ["a"], "y": ["a", "b"]}}, "more than one set"),
        ({"variables": ["z"]}, "must be among"),
        ({"n_background": 0}, "n_background"),
        ({"fit": ss.coxph(RESPONSE + "1", D)}, "no variables"),
        ({"fit": D}, "fitted model"),
    ],
)
def test_refusals(many, options, message):
    with pytest.raises(ValueError, match=message):
        ss.explain(**{"fit": many, "newdata": D[:3], "time": TIME, "background": D} | options)


@pytest.fixture(scope="module")
def why():
    data = D.rename(columns={"b": "$b^$"}).assign(g=D.g.map({"p": "$p^$", "q": "q", "r": "r"}))
    return explain(ss.coxph(RESPONSE + "a + `$b^$` + g", data), data[:40], None)


def test_the_table_and_the_summary(why):
    line = why.table.iloc[5]
    assert list(line) == [1, "g", why.data.g[1], why.values.g[1]]
    assert why.importance["a"] == pytest.approx(why.values.a.abs().mean()) and f"{why.importance['a']:.4f}" in repr(why)
    assert_array_equal(why.to_shap().values, why.values)


def test_the_plots_show_the_values_in_points_and_the_users_text_as_typed(why):
    with plt.ion():
        axes = [why.plot(), why.plot_beeswarm(), why.plot_waterfall(3), why.plot_dependence("g", by="a")]
        assert plt.isinteractive()
    bars, swarm, waterfall, levels = axes
    assert_allclose([bar.get_width() for bar in bars.patches], 100 * why.importance)
    drawn = np.concatenate([points.get_offsets()[:, 0] for points in swarm.collections])
    assert_allclose(np.sort(drawn), np.sort(100 * why.values, axis=None))
    assert f"{why.data.g[3]} = g" in [label.get_text() for label in waterfall.get_yticklabels()]
    arrows = [arrow.get_xy()[:, 0] for arrow in waterfall.patches if isinstance(arrow, FancyArrow)]
    assert_allclose(sorted(np.ptp(x) * np.sign(x[0] - x.mean()) for x in arrows), sorted(100 * why.values.loc[3]))
    assert [label.get_text() for label in levels.get_xticklabels()] == ["$p^$", "q", "r"]
    assert len(levels.get_legend().get_texts()) == 3
    points = why.plot_dependence("a").collections[0].get_offsets()
    assert_allclose(sorted(points.tolist()), sorted(zip(why.data.a, 100 * why.values.a, strict=True)))
    for ax in axes:
        ax.figure.canvas.draw()
    with pytest.raises(ss.InputError, match="by must be one of"):
        why.plot_dependence("a", by="z")
