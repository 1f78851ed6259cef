"""cross_validate, compare, permutation importance and bootstrap bands."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulation import simulate

import survstat as ss

FORMULA, TRAIN = simulate(400)
TEST = simulate(400, seed=1)[1]


def test_each_score_is_that_of_a_fit_without_the_fold():
    formula, times = "Surv(time, event) ~ ns(a, df = 3) + b", [3, 6, 12]
    names, d = ["uno", "integrated_brier"], TRAIN.assign(b=TRAIN["b"].mask(TRAIN.index % 50 == 0))
    cv = ss.cross_validate(ss.mtlr, formula, d, {"C1": [0.1, 1]}, metrics=names, times=times, nfolds=3, nintervals=5)
    everyone = cv.fit.response
    for (candidate, fold), scores in cv.scores.iterrows():
        fit = ss.mtlr(formula, d.drop(index=cv.folds[fold]).dropna(), nintervals=5, **cv.candidates[candidate])
        assert_allclose(scores, ss.evaluate(fit, d.iloc[cv.folds[fold]], times, metrics=names, train=everyone))
    assert cv.best_params == {"C1": cv.fit.C1} and cv.best_score == cv.table["uno"].max()


def test_the_fitter_is_never_shown_a_held_out_row_or_subject():
    d, seen = TRAIN.assign(id=[f"p{i // 4}" for i in range(400)]), []

    def fitter(formula, data, weights, env):
        seen.append(set(data.index))
        assert "id" not in data and (weights == data.index + 1).all() and (env["z"] == data["a"] ** 2).all()
        return ss.coxph(formula, data, weights=weights, env=env)

    options = {"groups": "id", "weights": np.arange(1, 401), "env": {"z": d["a"] ** 2}, "refit": False, "n_jobs": 1}
    cv = ss.cross_validate(fitter, "Surv(time, event) ~ . + z", d, **options)
    for rows, trained_on in zip(cv.folds, seen, strict=True):
        assert trained_on == set(d.index) - set(rows) and not set(d["id"][rows]) & set(d["id"][list(trained_on)])
    assert np.ptp([len(rows) for rows in cv.folds]) == 0


def test_a_cluster_keeps_its_rows_together():
    heart = ss.datasets.load("heart")
    cv = ss.cross_validate(ss.coxph, "Surv(start, stop, event) ~ age + surgery + cluster(id)", heart)
    assert sum(heart["id"][rows].nunique() for rows in cv.folds) == 103 and cv.metric == "anlp"


def test_mtlr_cv_takes_groups():
    """Copies of a row on both sides of a fold would make overfitting look good."""
    d = pd.concat([TRAIN[:40].assign(id=range(40))] * 5)
    with pytest.warns(ss.GridWarning):
        leaky, grouped = (
            ss.mtlr_cv("Surv(time, event) ~ a + b + noise", d, C1_vec=[1e-3, 1], groups=g) for g in (None, "id")
        )
    assert (leaky.best_C1, grouped.best_C1) == (1e-3, 1)


@pytest.mark.parametrize("kind", ["right", "interval"])
def test_it_learns_the_true_family(kind):
    cv = ss.cross_validate(ss.survreg, *simulate(2000, kind), {"dist": ["exponential", "weibull", "gaussian"]})
    assert cv.best_params == {"dist": "weibull"} and "dist=weibull (best)" in str(cv)


def test_threads_and_the_form_of_the_data_change_nothing(veteran):
    def scores(data, **options):
        return ss.cross_validate(ss.coxph, "Surv(time, status) ~ karno + celltype", data, **options).scores

    for data in (veteran.set_axis([7] * 137), veteran.to_dict("list"), pl.DataFrame(veteran.to_dict("list"))):
        assert_array_equal(scores(data, n_jobs=3), scores(veteran, n_jobs=1))
    assert_array_equal(scores(veteran.assign(old=veteran["age"] > 50), subset="old"), scores(veteran.query("age > 50")))


def test_a_level_in_one_fold_only_is_reported(veteran):
    veteran.loc[0, "celltype"] = "rare"
    with pytest.warns(ss.DataWarning, match="not scored: 1"):
        assert np.isfinite(ss.cross_validate(ss.mtlr, "Surv(time, status) ~ celltype", veteran).scores).all(axis=None)


def test_cross_validation_plots_and_pickles():
    by_number = ss.cross_validate(ss.mtlr, FORMULA, TRAIN, {"C1": [10, 0.01, 1]}, nfolds=2)
    by_label = ss.cross_validate(ss.mtlr, FORMULA, TRAIN, [{"C1": 1}, {"C1": 1, "nintervals": 3}], nfolds=2)
    assert_allclose(
        by_number.plot().lines[0].get_ydata().astype(float), by_number.table.sort_values("C1")["integrated_brier"]
    )
    assert [label.get_text() for label in by_label.plot(metric="anlp").get_yticklabels()] == [
        "C1=1",
        "C1=1, nintervals=3",
    ]
    assert str(pickle.loads(pickle.dumps(by_label))) == str(by_label)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"grid": {"C2": [1]}}, "C2"),
        ({"C3": 1}, "C3"),
        ({"grid": {"C1": []}}, "grid"),
        ({"grid": {"C1": range(1000), "maxit": range(1000)}}, "grid"),
        ({"grid": {"C1": [-1]}}, "C1"),
        ({"groups": "nobody"}, "nobody"),
        ({"groups": np.arange(400) % 2}, "2 groups"),
        ({"metrics": "accuracy"}, "metrics"),
    ],
)
def test_bad_arguments_are_named(options, named):
    with pytest.raises(ss.InputError, match=named):
        ss.cross_validate(ss.mtlr, FORMULA, TRAIN, **options)


@pytest.fixture
def fits():
    return {
        "Cox": ss.coxph(FORMULA, TRAIN),
        "Weibull": ss.survreg(FORMULA, TRAIN),
        "Half": ss.coxph("Surv(time, event) ~ b", TRAIN),
    }


def test_compare_pairs_its_resamples(fits):
    result = ss.compare(fits, TEST, n_boot=400)
    assert (
        list(result.scores.index) == [*fits, "Kaplan-Meier"] and result.scores.loc["Kaplan-Meier", "concordance"] == 0.5
    )
    assert_allclose(result.scores.loc["Weibull"], ss.evaluate(fits["Weibull"], TEST)[result.scores.columns])
    brier, cox = result.table.xs("integrated_brier"), result.table.loc["concordance", "Cox"]
    assert (brier.loc[["Half", "Kaplan-Meier"], "difference_lower"] > 0).all()
    weibull = brier.loc["Weibull"]
    assert weibull["difference_upper"] - weibull["difference_lower"] < (weibull["upper"] - weibull["lower"]) / 4
    assert cox["upper"] - cox["lower"] == pytest.approx(3.92 * ss.concordance(fits["Cox"], TEST).se, rel=0.15)
    assert (
        "reference" in str(result)
        and len(result.plot().get_yticklabels()) == 4
        and result.plot(metric="anlp", differences=False)
    )


def test_compare_takes_every_metric(fits):
    names = ["uno", "auc", "log_likelihood", "time_error"]
    table = ss.compare(fits, TEST, metrics=names, n_boot=30, reference="Weibull").table
    assert table.loc["log_likelihood", "score"].isna().tolist() == [True, False, True, True]
    assert ((table["lower"] <= table["score"]) & (table["score"] <= table["upper"]))[table["score"].notna()].all()


def test_compare_resamples_groups_whole(fits):
    copies = pd.concat([TEST[:100].assign(id=range(100))] * 9)
    alone, together = (ss.compare(fits, copies, n_boot=200, groups=g).table.iloc[0] for g in (None, "id"))
    assert (together["upper"] - together["lower"]) / (alone["upper"] - alone["lower"]) == pytest.approx(3, rel=0.3)


def test_compare_uses_common_rows_and_one_response(lung):
    fits = {
        "a": ss.coxph("Surv(time, status) ~ age", lung),
        "b": ss.coxph("Surv(time, status) ~ meal.cal + strata(sex)", lung),
    }
    assert ss.compare(fits, lung, n_boot=5).n == 181
    with pytest.raises(ss.InputError, match="response of c"):
        ss.compare(fits | {"c": ss.coxph("Surv(time / 7, status) ~ age", lung)}, lung)


def test_importance_is_by_variable():
    fit = ss.coxph("Surv(time, event) ~ poly(a, 2) + b * noise", TRAIN)
    result = ss.permutation_importance(fit, TEST)
    assert list(result.table.index) == ["a", "b", "noise"] and abs(result.table.loc["noise", "importance"]) < 0.01
    everything = ss.permutation_importance(fit, TEST, variables={"all": ["a", "b", "noise"]})
    assert everything.score - everything.table["importance"].iloc[0] == pytest.approx(0.5, abs=0.02)
    assert (
        ss.permutation_importance(fit, TEST, "integrated_brier", variables=["a", "b"]).table["importance"] > 0
    ).all()
    assert len(result.plot().patches) == 3 and "noise" in str(result)
    with pytest.raises(ss.InputError, match="variables"):
        ss.permutation_importance(fit, TEST, variables=["c"])


def test_importance_with_text_strata_and_missing_values(veteran):
    d = veteran.assign(karno=veteran["karno"].mask(veteran.index % 20 == 0)).set_axis([0] * 137)
    table = ss.permutation_importance(ss.coxph("Surv(time, status) ~ karno + age + strata(celltype)", d), d).table
    assert list(table.index) == ["karno", "celltype", "age"]


def test_bootstrap_bands_agree_with_the_delta_method():
    new, times = TEST[:3], [4, 8]
    boot, fit = ss.bootstrap_curves(ss.survreg, FORMULA, TRAIN, new, 300), ss.survreg(FORMULA, TRAIN)
    assert_allclose(boot.survival(times), fit.curves(new).survival(times))
    assert_allclose(boot.std_err(times), fit.curves(new).std_err(times), rtol=0.25)
    assert_allclose(boot.bands(times), fit.curves(new).bands(times, conf_type="log-log"), atol=0.025)
    assert_allclose(np.array(boot.bands(times))[:, 1:], boot[1:].bands(times))
    assert boot.replicates(lambda curves: curves.median()).shape == (300, 3)


def test_bootstrap_bands_for_mtlr(lung):
    lung["ward"] = np.where(lung.index == 1, "rare", np.where(lung.index % 2, "a", "b"))
    one, two = (
        ss.bootstrap_curves(ss.mtlr, "Surv(time, status) ~ meal.cal + ward", lung, lung[:3], 30, n_jobs=j)
        for j in (1, 2)
    )
    lower, upper = one.bands([200, 400])
    assert np.isnan(lower[2]).all() and (lower[:2] < upper[:2]).all() and len(one.plot().collections) == 2
    assert_array_equal(lower, two.bands([200, 400])[0])


def test_curves_as_one_variable_varies(veteran):
    fit = ss.mtlr("Surv(time, status) ~ log(karno) + celltype", veteran)
    ax = fit.plot_effect("karno", veteran, [30, 90])
    assert_allclose(ax.lines[1].get_ydata(), fit.predict({"karno": 90, "celltype": "smallcell"})[0])
    legend = fit.plot_effect("celltype", veteran).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == fit.xlevels[
        "celltype"
    ] and legend.get_title().get_text() == "celltype"
    with pytest.raises(ss.InputError, match="variable"):
        fit.plot_effect("age", veteran)


def test_a_fits_clusters_count_in_new_data(tmp_path):
    once = TEST.assign(id=np.arange(400))
    thrice = pd.concat([once] * 3)
    ss.coxph("Surv(time, event) ~ a + cluster(id)", TRAIN.assign(id=np.arange(400))).save(tmp_path / "fit")
    fit = ss.load(tmp_path / "fit")
    se = ss.concordance(fit, TEST).se
    assert_allclose(ss.concordance(fit, thrice).se, se)
    assert_allclose(ss.concordance(fit, thrice.drop(columns="id")).se, se / 3**0.5)
    assert_allclose(ss.concordance(fit, once.assign(id=once["id"].mask(once["id"] < 50))).se, se)
    tables = (ss.compare({1: fit}, d, metrics="concordance", n_boot=20, reference=1).table for d in (once, thrice))
    assert_allclose(*tables)


def test_candidates_with_other_ancillary_formulas_are_scored_on_the_same_rows():
    d = TRAIN.assign(b=TRAIN["b"].mask(TRAIN["time"] < 4), site=np.arange(400) % 9)
    formula, grid = "Surv(time, event) ~ a", {"anc": [None, {"scale": "~ b + site"}]}
    found, want = (ss.cross_validate(ss.survreg, formula, rows, grid, groups="site") for rows in (d, d.dropna()))
    assert_allclose(found.scores, want.scores)


@pytest.mark.parametrize("fitter", [ss.mtlr, ss.coxph])
def test_the_bootstrap_keeps_no_refits_rows(fitter):
    data = pd.DataFrame(np.random.default_rng(0).integers(1, 20, (5000, 6))).add_prefix("x")
    sizes = [len(pickle.dumps(ss.bootstrap_curves(fitter, "Surv(x0) ~ .", data, data[:2], n))) for n in (2, 12)]
    assert sizes[1] - sizes[0] < data.memory_usage().sum()
