"""Pseudo-values, against the outcomes that they stand for and the jackknife that they approximate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from state_histories import FORMULA, histories

import survstat as ss

DATA = histories(200)
LAST = DATA.drop_duplicates("id", keep="last").assign(dead=lambda d: d["to"] == "dead")


def test_without_censoring_they_are_the_outcomes():
    fit = ss.survfit("Surv(stop) ~ g", LAST)
    assert_allclose(ss.pseudo(fit, 4)[4.0], LAST["stop"] > 4, atol=1e-12)
    assert_allclose(ss.pseudo(fit, 4, "RMST")[4.0], np.minimum(LAST["stop"], 4))
    assert ss.pseudo(fit, 4).index.equals(LAST.index)


def test_before_any_censoring_they_are_the_states_and_the_times_in_them():
    fit = ss.survfit(FORMULA + "g", DATA, id="id", istate="from")
    ill = DATA["from"] == "ill"
    then = (ill & (DATA["start"] <= 1.5) & (DATA["stop"] > 1.5)).groupby(DATA["id"]).sum()
    spent = (ill * (DATA["stop"].clip(upper=1.5) - DATA["start"].clip(upper=1.5))).groupby(DATA["id"]).sum()
    assert_allclose(ss.pseudo(fit, 1.5)["ill"][1.5], then, atol=1e-12)
    assert_allclose(ss.pseudo(fit, 1.5, "sojourn", state="ill")[1.5], spent, atol=1e-12)


def test_they_are_near_those_of_leaving_one_out():
    def estimate(data):
        return ss.survfit("Surv(stop, dead) ~ 1", data).curves(data[:1]).survival(7).item()

    want = [200 * estimate(LAST) - 199 * estimate(LAST.drop(index=row)) for row in LAST.index[:20]]
    assert_allclose(ss.pseudo(ss.survfit("Surv(stop, dead) ~ 1", LAST), 7)[7.0][:20], want, atol=0.01)


def test_the_long_table_and_any_order_of_rows():
    data = DATA.sample(frac=1, random_state=0)
    fit = ss.survfit(FORMULA + "g", data, id="id")
    long = ss.pseudo(fit, [3, 6], data_frame=True)
    assert list(long) == ["id", "strata", "state", "time", "resid", "pseudo"]
    assert (long["id"].astype(int) == data["id"][long.index]).all()
    ours = long[(long["state"] == "ill") & (long["time"] == 6)].sort_values("id")
    assert_allclose(
        ours["pseudo"], ss.pseudo(ss.survfit(FORMULA + "g", DATA, id="id"), 6, state="ill")[6.0], atol=1e-12
    )
    parts = ss.pseudo(fit, 6, state="ill", collapse=False, data_frame=True)
    assert_allclose(parts.groupby("id", observed=True)["resid"].sum(), ours["resid"], atol=1e-14)


def test_refusals_and_a_time_past_the_end(tmp_path):
    fit = ss.survfit("Surv(stop, dead) ~ 1", LAST)
    fit.save(tmp_path / "fit")
    visits = ss.survfit("Surv(t1, t2, type='interval2') ~ 1", ss.datasets.load("visits"))
    switching = ss.survfit("Surv(start, stop, to == 'dead') ~ `from`", DATA, id="id")
    for other, words in ((ss.load(tmp_path / "fit"), "training rows"), (visits, "interval"), (switching, "collapse")):
        with pytest.raises(ss.InputError, match=words):
            ss.pseudo(other, 3)
    with pytest.raises(ss.InputError, match="one kind of event"):
        ss.pseudo(fit, 3, state="ill")
    with pytest.warns(ss.ExtrapolationWarning, match="after the end"):
        ss.pseudo(fit, 100)
