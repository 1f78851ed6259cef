import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panel_data import ROWS, censored, changing, split, subjects, true_survival

import survstat as ss

TIMES = [1.5, 3, 6]
NAMES = ["uno", "auc", "integrated_brier", "brier", "ipa"]
DATA = censored(subjects(300))


def response(data, status="event"):
    return ss.Surv(data.start, data.time, data[status])


def scores(y, x, **options):
    survival = true_survival(x, TIMES)
    brier = ss.brier(y, (1 - survival) / 2 if options else survival, TIMES, **options)
    return np.r_[brier, ss.auc(y, x, TIMES, **options), ss.concordance(y, x, "uno", 6, **options).c]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(("status", "options"), [("event", {}), ("cause", {"cause": "ill"})])
def test_the_scores_are_those_of_everyone_with_no_truncation_or_censoring(status, options, tied):
    everyone = subjects(60_000)
    everyone["time"] = np.ceil(everyone.time) if tied else everyone.time
    seen = censored(everyone, late=True, tied=tied)
    truth = scores(ss.Surv(everyone.time, everyone[status]), everyone.x, **options)
    assert_allclose(scores(response(seen, status), seen.x, **options), truth, atol=0.006)
    assert np.abs(scores(ss.Surv(seen.time, seen[status]), seen.x, **options) - truth).max() > 0.03


@pytest.mark.parametrize("fitter", [ss.survreg, ss.coxph])
def test_with_nobody_seen_at_first_they_are_those_of_all_who_reach_the_first_entry(fitter):
    everyone = subjects(40_000)
    seen = censored(everyone, late=True).assign(start=lambda data: data.start.clip(2)).query("time > start")
    fit = fitter("Surv(time, event) ~ x", everyone[:2000])
    alive = everyone[everyone.time > 2]
    truth = ss.brier(ss.Surv(alive.time), fit.curves(alive).conditional(2), [3, 6])
    assert_allclose(ss.brier(response(seen), fit.curves(seen), [3, 6]), truth, atol=0.006)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(("more", "options"), [("", {}), ("", {"id": "id"}), (" + strata(g) + cluster(id)", {})])
def test_splitting_rows_changes_nothing(late, more, options):
    whole = censored(subjects(300), late=late).assign(w=lambda data: 1 + data.id % 3 / 2)
    rows = split(whole).sample(frac=1, random_state=0)
    fit = ss.coxph(f"{ROWS} ~ x{more}", whole, **options)
    for score in (
        lambda data: ss.evaluate(fit, data, metrics=NAMES, weights="w"),
        lambda data: ss.brier(fit, data, TIMES, se=True),
        lambda data: ss.auc(fit, data, TIMES, se=True),
        lambda data: ss.concordance(fit, data, "uno", 6).se,
    ):
        assert_allclose(score(rows), score(whole))


def test_later_covariates_are_not_looked_at():
    rows = split(DATA)
    told = rows.assign(x=rows.x + 5 * rows.event * (rows.start > 0))
    fit = ss.coxph(f"{ROWS} ~ x", DATA)
    plain = ss.coxph("Surv(time, event) ~ x", DATA)
    assert_allclose(ss.evaluate(fit, told, metrics=NAMES, cluster="id"), ss.evaluate(plain, DATA, metrics=NAMES))
    options = {"times": TIMES, "censoring": "~ x"}
    assert_allclose(ss.brier(fit, told, cluster="id", **options), ss.brier(plain, DATA, **options))
    with pytest.raises(ss.UnsuitedError, match="must not look ahead"):
        ss.brier(fit, told, TIMES)


def test_only_the_first_of_repeated_events_counts():
    again = DATA[DATA.event == 1].assign(start=lambda data: data.time, time=lambda data: data.time + 1)
    fit = ss.coxph(f"{ROWS} ~ x", DATA, id="id")
    assert_allclose(ss.brier(fit, pd.concat([again, DATA]), TIMES), ss.brier(fit, DATA, TIMES))


def test_late_entrants_whose_covariates_change_are_left_out_or_refused():
    rows = changing(300)
    fit = ss.coxph(f"{ROWS} ~ x", rows, id="id")
    rows = rows[(rows.id % 5 > 0) | (rows.start > 0)]
    with pytest.warns(ss.DataWarning, match="enter late"):
        got = ss.brier(fit, rows, TIMES)
    assert_allclose(got, ss.brier(fit, rows[rows.id % 5 > 0], TIMES))
    with pytest.raises(ss.UnsuitedError, match="landmark"):
        ss.brier(fit, changing(300, late=True), TIMES)


def test_an_early_event_with_nobody_else_at_risk_does_not_take_all_the_weight():
    later = DATA.assign(start=1.0).query("time > 1")
    fit = ss.survreg(f"{ROWS} ~ x", DATA)
    with pytest.warns(ss.DataWarning, match="only from 1 to"):
        got = ss.brier(fit, pd.concat([later, DATA[:1].assign(time=0.5, event=1)]), TIMES)
    assert_allclose(got, ss.brier(fit, later, TIMES))


@pytest.mark.parametrize("score", [ss.brier, ss.auc, ss.ipa])
def test_errors_are_the_infinitesimal_jackknife(score):
    data = censored(subjects(70), late=True)
    data = data.assign(start=np.floor(data.start), time=np.ceil(data.time))
    survival = true_survival(data.x, [3])
    n = len(data)

    def value(weights, **options):
        return score(response(data), survival, 3, weights=weights, cluster=np.arange(n), **options).to_numpy().ravel()

    weights = 1 + data.g.to_numpy() / 2
    slopes = np.array([value(weights * (1 + 1e-6 * one)) - value(weights) for one in np.eye(n)]) / 1e-6
    assert value(weights, se=True)[1] == pytest.approx(np.sqrt((slopes**2).sum() * n / (n - 1)), rel=1e-4)


@pytest.mark.parametrize("score", [ss.brier, ss.auc])
def test_intervals_cover_the_truth(score):
    everyone = subjects(100_000)
    truth = score(ss.Surv(everyone.time), true_survival(everyone.x, [3]), 3).item()
    covered = []
    for seed in range(200):
        data = censored(subjects(400, seed), seed + 1000, late=True)
        found = score(response(data), true_survival(data.x, [3]), 3, se=True).loc[3]
        covered.append(found["lower"] < truth < found["upper"])
    assert 0.9 <= np.mean(covered) <= 0.99


def test_compare_resamples_subjects_and_cross_validate_holds_them_out():
    whole = censored(subjects(300), late=True)
    rows = split(whole)
    fits = {name: ss.coxph(f"{ROWS} ~ {name}", rows, id="id") for name in "xg"}
    got, want = (ss.compare(fits, data, TIMES, metrics=NAMES, n_boot=10).table for data in (rows, whole))
    assert_allclose(got, want, atol=1e-12)

    rows = changing(300).assign(fold=lambda data: data.id % 2)
    result = ss.cross_validate(ss.coxph, f"{ROWS} ~ x", rows, metrics=NAMES, times=TIMES, folds="fold", groups="id")
    fit = ss.coxph(f"{ROWS} ~ x", rows[rows.fold == 1], id="id")
    assert_allclose(result.scores.iloc[0], ss.evaluate(fit, rows[rows.fold == 0], TIMES, metrics=NAMES))


def test_one_fit_that_knows_the_subjects_serves_all_that_are_compared():
    rows = changing(100)
    fits = ss.coxph(f"{ROWS} ~ x", rows), ss.coxph(f"{ROWS} ~ x", rows, id="id")
    assert_allclose(ss.concordance(*fits, newdata=rows, method="uno").c, ss.concordance(fits[1], rows, "uno").c)


def test_weights_from_elsewhere_are_refused():
    data = censored(subjects(100), late=True)
    with pytest.raises(ss.UnsuitedError, match="leave out train and censoring"):
        ss.brier(ss.coxph(f"{ROWS} ~ x", data), data, 3, censoring="~ x")
