"""Kaplan-Meier and what is read from it, against hand calculation, perturbed weights and simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss
from survstat.nonparametric.risk import counts_only, risk_table

F = "Surv(time, status) ~ sex"


def test_by_hand():
    fit = ss.survfit("Surv(t, e) ~ 1", {"t": [1, 2, 2, 3, 4], "e": [1, 1, 0, 1, 0]})
    assert_allclose(fit.hazards()["hazard"], [1 / 5, 1 / 4, 1 / 2])
    assert_allclose(fit.hazards()["probability"], [0.2, 0.2, 0.3])
    table = fit.summary([2]).table.iloc[0]
    assert_allclose(table[["n_risk", "n_event", "surv", "cumhaz"]], [4, 2, 0.6, 0.45])
    assert_allclose(table["std_err"], 0.6 * (1 / 20 + 1 / 12) ** 0.5)
    assert_allclose(fit.rmst([0.5, 2.5, 6])["rmst"], [0.5, 2.1, 3.3])
    assert_allclose(
        fit.predict({"t": [0]}, "mean_time"), 2.7 + 0.3 / (np.log(0.8 / 0.6 * 0.8 / 0.3) / (1 + 3))
    )  # from 1 to 2 and 4


def test_without_censoring_the_restricted_mean_is_the_sample_mean():
    t = np.random.default_rng(0).exponential(size=50)
    capped = np.minimum(t, 1.5)
    assert_allclose(ss.survfit("Surv(t) ~ 1", {"t": t}).rmst(1.5).iloc[0, :2], [capped.mean(), capped.std() / 50**0.5])


@pytest.mark.parametrize(("last", "printed"), [(0, 2), (1, 3)])
def test_a_curve_that_sits_at_one_half(last, printed):
    fit = ss.survfit("Surv(t, e) ~ 1", {"t": [1, 2, 3, 4], "e": [1, 1, 0, last]})
    assert fit.table["median"].item() == printed
    assert fit.quantile(0.5)["time"].item() == fit.curves()[0].median().item() == 3


def test_delayed_entry():
    d = {"a": [0, 0, 2, 3], "b": [2, 5, 4, 6], "e": [1, 0, 1, 1]}
    for formula in ("Surv(a, b, e) ~ 1", "Surv(b, e, entry=a) ~ 1"):
        fit = ss.survfit(formula, d)
        assert_allclose(fit.curves()[0].survival([2, 4, 6])[0], [1 / 2, 1 / 3, 0])
        assert fit.at_risk([-1, 0, 2, 2.5, 3, 3.5, 6, 7]).to_numpy().tolist() == [[0, 2, 2, 2, 2, 3, 1, 0]]


def test_rounding_leaves_no_weight_in_an_empty_risk_set():
    d = {"a": [0, 2, 2, 2], "b": [1, 3, 4, 5], "e": 1, "w": [0.7, 0.1, 0.2, 0.3]}
    fit = ss.survfit("Surv(a, b, e) ~ 1", d, weights="w")
    assert (fit.to_frame()["surv"] == 0).all() and "before others entered" in str(fit)


def test_rounding_does_not_close_a_short_interval():
    assert_allclose(
        ss.survfit("Surv(a, b, e) ~ 1", {"a": [0, 1], "b": [3, 1 + 1e-12], "e": 1}).hazards()["n_risk"], [2, 1]
    )


@pytest.mark.parametrize("decimals", [1, 5, 12])
@pytest.mark.parametrize(("groups", "weighted", "shift"), [(1, 0, 0), (1, 0, -1), (1, 1, 0), (3, 1, 0), (900, 0, 0)])
def test_every_way_of_counting_agrees_with_pandas(decimals, groups, weighted, shift):
    rng, n = np.random.default_rng(0), 9000
    d = pd.DataFrame({"t": (rng.permutation(n) / 1234.5).round(decimals) + shift, "e": rng.random(n) < 0.7})
    d = d.assign(g=np.arange(n) % groups, w=rng.uniform(1, 2, n) if weighted else 1.0).eval("d = e * w")
    want = d.groupby(["g", "t"])[["w", "d", "e"]].sum()
    at_risk = want["w"][::-1].groupby("g").cumsum()[::-1]
    noisy = d["t"].to_numpy() * (1 + 1e-15 * rng.integers(2, size=n))
    arguments = noisy, d["e"].to_numpy(), d["w"].to_numpy() if weighted else None, d["g"].to_numpy()
    for table in (counts_only(*arguments), risk_table(*arguments)[0]):
        assert_allclose(np.c_[table.groups, table.times], want.index.to_frame())
        assert_allclose([table.n_risk, table.n_event, table.n_tied], [at_risk, want["d"], want["e"]])


@pytest.mark.parametrize("options", [{}, {"stype": 2}, {"stype": 2, "ctype": 2}])
def test_robust_errors_are_derivatives_by_the_clusters_weights(lung, options):
    row = np.arange(len(lung))
    d, w = lung.assign(family=row % 19, late=lung["time"] * (row % 3) // 4), 0.5 + row % 4

    def fitted(weights):
        return ss.survfit("Surv(late, time, status) ~ sex + cluster(family)", d, weights=weights, **options)

    def estimates(fit):
        gap = fit.rmst_difference(400).iloc[0]
        return np.r_[fit.summary([300]).table["surv"], fit.rmst(400)["rmst"], gap["difference"], np.log(gap["ratio"])]

    fit = fitted(w)
    slopes = [(estimates(fitted(w * (1 + 1e-6 * (d["family"] == k)))) - estimates(fit)) / 1e-6 for k in range(19)]
    gap = fit.rmst_difference(400).iloc[0]
    of_ratio = np.log(gap["ratio_upper"] / gap["ratio"]) / 1.959964
    errors = np.r_[fit.summary([300]).table["std_err"], fit.rmst(400)["std_err"], gap["std_err"], of_ratio]
    assert_allclose(errors, np.linalg.norm(slopes, axis=0), rtol=1e-4)


def test_splitting_a_subjects_time_changes_nothing(lung):
    whole = lung.assign(id=range(len(lung)), start=0.0)
    halves = pd.concat([whole.assign(time=whole["time"] / 2, status=1), whole.assign(start=whole["time"] / 2)])
    one, two = (ss.survfit("Surv(start, time, status) ~ sex", d, id="id", robust=True) for d in (whole, halves))
    pd.testing.assert_frame_equal(one.to_frame(), two.to_frame())
    pd.testing.assert_frame_equal(one.rmst_difference(), two.rmst_difference())


def test_a_group_compared_with_its_copy_in_the_same_clusters_has_no_error(lung):
    twice = pd.concat([lung.assign(sex=copy, id=range(len(lung))) for copy in (1, 2)])
    fit = ss.survfit(F, twice, cluster="id")
    assert_allclose([fit.rmst_difference()["std_err"], fit.quantile_difference()["std_err"]], 0, atol=1e-4)


def test_intervals_for_differences_cover_the_truth():
    rng, scale = np.random.default_rng(0), np.repeat([1, 1.5], 150)
    means = np.array([1, 1.5]) * -np.expm1(-1.5 / np.array([1, 1.5]))
    covered = []
    for _ in range(300):
        true, stop = rng.exponential(scale), rng.uniform(1, 5, 300)
        fit = ss.survfit("Surv(t, e) ~ g", {"t": np.minimum(true, stop), "e": true <= stop, "g": scale})
        mean, median = fit.rmst_difference(1.5).iloc[0], fit.quantile_difference().iloc[0]
        covered.append(
            [
                mean["lower"] < means[1] - means[0] < mean["upper"],
                mean["ratio_lower"] < means[1] / means[0] < mean["ratio_upper"],
                median["lower"] < 0.5 * np.log(2) < median["upper"],
            ]
        )
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.03)


def test_the_default_tau_is_where_every_curve_is_known():
    d = {"t": [1, 2, 1, 5, 1, 9], "e": [1, 1, 1, 0, 1, 0], "g": [0, 0, 1, 1, 2, 2]}
    result = ss.survfit("Surv(t, e) ~ g", d).rmst_difference(reference="g=1")
    assert list(result.index) == [("g=0", 5), ("g=2", 5)]
    assert_allclose(result[["difference", "ratio"]], [[-1.5, 0.5], [0, 1]])


def test_curves_of_new_rows_have_the_fits_bands(lung):
    fit = ss.survfit("Surv(time, status) ~ sex + cut(age, 2)", lung, conf_type="log-log")
    curves, table = fit.curves({"sex": [2, 1, np.nan], "age": [80, 45, 45]}), fit.summary([200]).table
    got = np.hstack([curves.survival(200), curves.std_err(200), *curves.bands(200)])
    assert_allclose(got[:2], table.loc[[3, 0], ["surv", "std_err", "lower", "upper"]])
    assert np.isnan(got[2]).all()
    assert_allclose(curves.rmst(300)[:2], fit.rmst(300)["rmst"].iloc[[3, 0]])


def test_it_learns_which_group_is_at_higher_risk(lung):
    fit = ss.survfit(F, lung)
    curves = fit.curves({"sex": [2, 1, np.nan, 2]})
    for measure in (lambda c: c.median(), lambda c: c.mean(), lambda c: c.rmst(300)):
        assert_allclose(measure(curves), [measure(curve).item() for curve in curves])
    men, women = fit.predict({"sex": [1, 2]}, "risk")
    assert men > women and fit.concordance.c > 0.55


def test_a_robust_variance_keeps_its_digits_and_changes_only_at_events():
    """With a row in each cluster and no censoring, it is S (1 - S) / n, down to the last of many rows."""
    n = 200_000
    steps = ss.survfit("Surv(t) ~ 1", {"t": np.arange(1.0, n + 1)}, weights=np.full(n, 0.1)).to_frame()[:-1]
    assert_allclose(steps["std_err"] ** 2, steps["surv"] * (1 - steps["surv"]) / n, rtol=1e-9)
    steps = ss.survfit("Surv(time, status) ~ cluster(inst)", ss.datasets.load("lung")).to_frame()
    assert (steps["std_err"].diff()[steps["n_event"] == 0] == 0).all()
