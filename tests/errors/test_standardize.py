"""`standardize` against averages made by hand, and against what must not change it."""

import pickle
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
import pytest
from adjusted_studies import STUDIES
from contract_models import MODELS, shuffled, simulated
from coverage_studies import coverage
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import survstat as ss
from survstat.standardizing import averages, sandwich

matplotlib.use("Agg")
DATA = simulated(300)
ONE = "Surv(time, event) ~ "
F = ONE + "a + g"
TIMES = [3, 8]
TAU = 9
TABLES = ("table", "contrasts", "rmst", "rmst_contrasts")
WITH_CURVES = [model for model in MODELS if model.has_curves and model.fitter != "survrnn"]
ONE_OF_EACH = list({(type(model), model.fitter): model for model in WITH_CURVES}.values())


def adjusted(fit, data=DATA, variable="g", **options):
    return ss.standardize(fit, data, variable, TIMES, TAU, verbose=None, **options)


def same(one, other, rtol=1e-6):
    for name in TABLES:
        assert_allclose(getattr(one, name), getattr(other, name), rtol=rtol, atol=1e-7)


@pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning", "ignore::survstat.GridWarning")
@pytest.mark.parametrize("model", ONE_OF_EACH, ids=lambda model: model.name)
def test_every_model_gives_the_mean_of_its_predictions_and_an_error(model, monkeypatch):
    monkeypatch.setattr("survstat.standardizing.standardize._RESAMPLES", 2)
    data = model.data(120)
    fit = model.fit(data)
    result = ss.standardize(fit, data, "g", TIMES, verbose=None)
    each = [fit.curves(data.assign(g=level)) for level in "pqr"]
    by_hand = [curves.incidence(TIMES, cause).mean(axis=0) for cause in each[0].causes or [None] for curves in each]
    assert_allclose(result.table["risk"], np.ravel(by_hand), atol=1e-6)
    assert result.table["se"].max() > 0 and result.contrasts["se"].notna().all()


@pytest.mark.parametrize("fitter", [partial(ss.coxph, ridge=1), ss.survreg, ss.propodds])
@pytest.mark.parametrize("right", ["g * a + strata(site)", "a + strata(g)"])
def test_the_variance_is_the_models_plus_that_of_sampling_the_rows(fitter, right):
    fit = fitter(ONE + right, DATA)
    result = adjusted(fit)
    both = fit.curves(pd.concat([DATA.assign(g="p"), DATA.assign(g="q")]))

    def differences(curves):
        values = np.column_stack([curves.incidence(TIMES), curves.rmst(TAU)])
        return values[len(DATA) :] - values[: len(DATA)]

    from_model = both.interval(lambda curves: differences(curves).mean(axis=0))
    variance = from_model["se"] ** 2 + differences(both).var(axis=0, ddof=1) / len(DATA)
    found = pd.concat([result.contrasts.loc["q"], result.rmst_contrasts.loc["q"]])
    assert_allclose(found["difference"], from_model["estimate"], rtol=1e-6)
    assert_allclose(found["se"], np.sqrt(variance), rtol=5e-3)


def test_with_no_covariates_it_is_kaplan_meier():
    fit = ss.survfit(ONE + "g", DATA)
    result = adjusted(fit)
    own = fit.summary(TIMES).table
    assert_allclose(result.table[["risk", "se"]].T, [1 - own["surv"], own["std_err"]], rtol=1e-4)
    assert_allclose(result.rmst_contrasts[["difference", "se"]], fit.rmst_difference(TAU).iloc[:, :2], rtol=5e-3)


def test_the_causes_add_up_and_time_lost_is_the_area_under_the_incidence():
    fit = ss.coxph("Surv(time, cause) ~ a + site", DATA)
    result = adjusted(fit, variable="site")
    together = adjusted(fit, variable="site", cause="any")
    assert result.table.index.names == ["cause", "site", "time"]
    assert_allclose(result.table["risk"].to_numpy().reshape(2, -1).sum(axis=0), together.table["risk"])
    lost = result.rmst["time_lost"].to_numpy().reshape(2, -1)
    assert_allclose(lost.sum(axis=0), TAU - together.rmst["rmst"], rtol=1e-5)
    in_state = fit.curves(DATA.assign(site="west")).time_in_state(TAU, "death")
    assert_allclose(result.rmst.loc[("death", "west", TAU), "time_lost"], np.mean(in_state), rtol=1e-5)


def test_whole_weights_are_repeated_rows():
    repeated = DATA.loc[DATA.index.repeat(DATA["w"])]
    expected = adjusted(ss.survreg(F, repeated), repeated)
    for weights in "w", DATA["w"].to_numpy():
        same(adjusted(ss.survreg(F, DATA, weights=weights)), expected, rtol=1e-4)


def test_the_scale_of_sampling_weights_does_not_matter():
    one, other = (adjusted(ss.coxph(F, DATA, weights=DATA["w"] * scale)) for scale in (0.3, 70.1))
    same(one, other, rtol=1e-4)


def test_copies_of_a_row_in_one_cluster_add_nothing():
    data = DATA.assign(family=np.arange(len(DATA)))
    thrice = pd.concat([data] * 3)
    formula = F + " + cluster(family)"
    result = adjusted(ss.survreg(formula, thrice), thrice)
    same(result, adjusted(ss.survreg(formula, data), data), rtol=1e-4)
    assert "in 300 clusters" in str(result)


@pytest.mark.parametrize("options", [{"id": "who"}, {"cluster": "who"}])
def test_a_subject_counts_once_however_its_time_is_split(options):
    data = DATA.assign(who=np.arange(len(DATA)), start=0.0)
    late = data["time"] > 4
    split = pd.concat(
        [data[late].assign(start=4.0), data.assign(time=data["time"].clip(upper=4), event=data["event"] * ~late)]
    )
    one, other = (
        adjusted(ss.coxph("Surv(start, time, event) ~ a + g", rows, **options), rows) for rows in (split, data)
    )
    same(one, other, rtol=1e-3)
    assert one.n == len(DATA)


def test_the_fits_subset_and_the_users_both_apply():
    kept = DATA[DATA["b"] > 0]
    fit = ss.coxph(F, DATA, subset=DATA["b"] > 0)
    same(adjusted(fit), adjusted(ss.coxph(F, kept), kept))
    treated = adjusted(fit, subset=DATA["g"] == "q")
    same(treated, adjusted(ss.coxph(F, kept), kept, subset=kept["g"] == "q"))
    apart = adjusted(fit, kept[kept["g"] == "q"], values=["p", "q", "r"])
    assert_allclose(treated.table["risk"], apart.table["risk"])
    assert treated.n == (kept["g"] == "q").sum()


@pytest.mark.parametrize("ridge", [0, 1])
def test_blocks_and_a_sample_of_rows_change_little(ridge, monkeypatch):
    data = simulated(3000)
    fit = ss.coxph(ONE + "g * a + b + cluster(family)", data, ridge=ridge)
    monkeypatch.setattr(sandwich, "_MOST_ROWS", 2000)
    sampled = adjusted(fit, data)
    monkeypatch.setattr(sandwich, "_MOST_ROWS", 3000)
    monkeypatch.setattr(averages, "SLOPE_ROWS", 3000)
    whole = adjusted(fit, data)
    assert_allclose(sampled.contrasts["se"], whole.contrasts["se"], rtol=0.01)
    monkeypatch.setattr(averages, "_MOST_BLOCK", 400)
    same(adjusted(fit, data), whole, rtol=1e-5)


def test_the_bootstrap_agrees_with_the_delta_method_whatever_the_order_of_the_rows():
    fit = ss.coxph(F, DATA)
    resampled = adjusted(fit, n_boot=100)
    assert_allclose(resampled.contrasts["se"], adjusted(fit).contrasts["se"], rtol=0.2)
    assert_allclose(resampled.curve, adjusted(fit).curve, atol=0.1)
    same(adjusted(fit, shuffled(DATA), n_boot=5, n_jobs=2), adjusted(fit, n_boot=5, n_jobs=1), rtol=1e-5)


def test_a_saved_model_has_its_covariance_and_no_bootstrap(tmp_path):
    fit = ss.coxph(F, DATA)
    fit.save(tmp_path / "cox")
    loaded = adjusted(ss.load(tmp_path / "cox"))
    assert_allclose(loaded.table["risk"], adjusted(fit).table["risk"])
    assert_allclose(loaded.table["se"], adjusted(fit).table["se"], rtol=0.15)  # it has no rows to take influences from
    ss.aftrank(F, DATA).save(tmp_path / "ranks")
    with pytest.warns(ss.DataWarning, match=r"no errors.*saved model.*n_boot=0"):
        assert adjusted(ss.load(tmp_path / "ranks")).table["se"].isna().all()
    bare = adjusted(ss.load(tmp_path / "ranks"), n_boot=0)
    assert bare.table["risk"].notna().all() and bare.table["se"].isna().all() and "CI" not in str(bare)


def test_levels_follow_the_model_and_values_the_user():
    data = DATA.assign(g=DATA["g"].astype("string"), old=DATA["b"] > 2)
    fit = ss.coxph(ONE + 'relevel(factor(g), "r") + old + ns(a, df = 2)', data)
    assert adjusted(fit, data).rmst.index.get_level_values("g").tolist() == ["r", "p", "q"]
    assert adjusted(fit, data, "old").rmst_contrasts.index.tolist() == [(True, TAU)]
    result = adjusted(fit, data, "a", values=[1, -1])
    assert_allclose(result.table.loc[-1, "risk"], fit.curves(data.assign(a=-1)).incidence(TIMES).mean(axis=0))
    assert (result.contrasts["upper"] < 0).all()


def test_untidy_rows_give_the_clean_result():
    polars = pytest.importorskip("polars")
    fit = ss.coxph(F, DATA)
    untidy = pd.concat([DATA, DATA[:5].assign(a=np.nan)]).convert_dtypes()
    result = adjusted(fit, untidy)
    same(result, adjusted(fit))
    assert "5 left out" in str(result)
    same(adjusted(fit, polars.DataFrame(DATA[["time", "event", "a", "g"]].to_dict("list"))), result)
    assert_frame_equal(pickle.loads(pickle.dumps(result)).curve, result.curve)


def test_rows_that_the_fit_left_out_for_lack_of_the_variable_stay_out():
    data = pd.concat([DATA, DATA[:50].assign(g=None, a=2.0)])
    result = adjusted(ss.coxph(F, data), data)
    same(result, adjusted(ss.coxph(F, DATA)))
    assert "50 left out" in str(result)
    assert adjusted(ss.coxph(F, DATA), DATA.assign(g=None), values=["p", "q"]).n == len(DATA)


@pytest.mark.parametrize(("fitter", "left"), [(ss.coxph, ONE), (ss.survreg, ONE), (ss.coxph, "Surv(time, cause) ~ ")])
def test_an_effect_that_the_data_cannot_tell_is_not_silently_0(fitter, left):
    data = DATA.assign(east=DATA["site"] == "east")
    fit = fitter(left + "east + site + g", data)
    adjusted(fit, data)
    with pytest.warns(ss.DataWarning, match="sitewest.* could not be estimated"):
        adjusted(fit, data, "site")


def test_a_curve_stops_with_its_stratum():
    data = DATA[(DATA["g"] != "q") | (DATA["time"] < 10)]
    curve = ss.standardize(ss.coxph(ONE + "a + strata(g)", data), data, "g", 3).curve
    assert_allclose(curve.dropna().reset_index().groupby("g")["time"].max(), data.groupby("g")["time"].max())


def test_a_learner_warns_once_of_a_new_level():
    fit = ss.survtree(ONE + "g + site", DATA)
    with pytest.warns(ss.UnseenValueWarning) as caught:
        adjusted(fit, DATA.assign(site="north"), n_boot=0)
    assert len(caught) == 1


def test_a_covariate_may_come_from_env():
    env = {"k": DATA["b"].to_numpy()}
    same(adjusted(ss.coxph(F + " + k", DATA, env=env), env=env), adjusted(ss.coxph(F + " + b", DATA)))


@pytest.mark.filterwarnings("ignore::survstat.ConvergenceWarning")  # of the rarest transition, in some resamples
def test_a_multi_state_model_is_averaged_over_its_subjects():
    data = ss.datasets.load("mgus_states").query("id <= 500")
    fit = ss.coxph("Surv(start, stop, factor(to)) ~ sex + age", data, id="id")
    result = ss.standardize(fit, data, "sex", 100)
    expected = fit.curves(data.drop_duplicates("id").assign(sex="M")).incidence(100, "death").mean()
    assert result.n == 500
    assert_allclose(result.table.loc[("death", "M", 100), "risk"], expected)
    resampled = ss.standardize(fit, data, "sex", 100, n_boot=30, verbose=None)
    assert_allclose(resampled.contrasts["se"], result.contrasts["se"], rtol=0.35)


def test_a_state_that_is_left_again_has_its_chance_and_its_time():
    data = ss.datasets.load("mgus_states").query("id <= 500")
    y = "Surv(start, stop, factor(to)) ~ "
    fit = ss.coxph(y + "sex + age", data, id="id")
    result = ss.standardize(fit, data, "sex", 100, 200, state="pcm")
    curves = fit.curves(data.drop_duplicates("id").assign(sex="M"))
    assert_allclose(result.table.loc[("pcm", "M", 100), "risk"], curves.occupancy(100, "pcm").mean())
    assert_allclose(result.rmst.loc[("pcm", "M", 200), "time_in_state"], curves.time_in_state(200, "pcm").mean())
    assert result.plot().get_ylabel() == "Adjusted probability in state"
    plain = ss.coxph(y + "sex", data, id="id")
    result = ss.standardize(plain, data, "sex", 100, state="pcm")
    curves = plain.curves({"sex": ["F", "M"]})
    assert_allclose(result.table["se"], curves.occupancy_std_err(100, "pcm")[:, 0], rtol=0.005)
    result = ss.standardize(plain, data, "sex", tau=200, state="pcm")
    assert_allclose(result.rmst["se"], curves.time_in_state_interval(200, "pcm")["se"], rtol=0.005)
    with pytest.raises(ss.InputError, match="needs a multi-state fit"):
        ss.standardize(ss.coxph(F, DATA), DATA, "g", state="pcm")


def test_the_plot_draws_the_curve_and_keeps_names_as_text():
    data = DATA.assign(g=DATA["g"].replace("q", "$<b>"))
    result = adjusted(ss.coxph(F, data), data)
    ax = result.plot(risk=True)
    assert [line.get_label() for line in ax.lines] == ["$<b>", "p", "r"] and len(ax.collections) == 3
    assert_allclose(ax.lines[1].get_ydata(), result.curve.loc["p", "risk"])
    ax.figure.canvas.draw()
    assert "<b>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variable": "site"}, "variable must be one of a, g"),
        ({"variable": "a"}, "give values="),
        ({"values": ["p", "p"]}, "different values"),
        ({"values": ["p", "z"]}, "z"),
        ({"cause": "death"}, "only one kind of event"),
        ({"data": DATA.drop(columns="a")}, "the model needs 'a'"),
        ({"data": DATA.assign(a=np.nan)}, "no row of data"),
        ({"subset": DATA["a"] > 99}, "no rows"),
        ({"data": DATA[:200], "n_boot": 10}, "those that it was fitted to"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ss.InputError, match=message):
        adjusted(ss.coxph(F, DATA), **options)


def test_what_is_unknown_is_not_guessed():
    fit = ss.coxph(F, DATA, weights=DATA["w"].to_numpy())
    with pytest.raises(ss.InputError, match="give weights="):
        adjusted(fit, DATA[:100])
    with pytest.raises(ss.InputError, match="tau="):
        _ = ss.standardize(fit, DATA, "g").rmst
    with pytest.warns(ss.ExtrapolationWarning, match="where the data give out"):
        ss.standardize(fit, DATA, "g", times=1000)


@pytest.mark.parametrize("name", ["coxph, clusters", "survreg, sampling weights"])
def test_intervals_cover(name):
    # tests/benchmarks/coverage_everything.py has every design. Were the coverage 93%, 1 run in 1,000 would fail.
    shares = coverage(f"adjusted {name}", 25, STUDIES)["mean"]
    assert shares.min() >= 0.72, shares
