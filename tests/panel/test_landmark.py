import numpy as np
import pandas as pd
import polars as pl
import pytest
from panel_data import ROWS, censored, changing, subjects

import survstat as ss

F = f"{ROWS} ~ x"


def by_hand(rows, at, horizon):
    found = []
    for mark in at:
        for id, own in rows.groupby("id"):
            own = own.sort_values("start")[lambda each, mark=mark: each.time > mark].to_dict("records")
            if own and own[0]["start"] <= mark:
                k = 0
                while not own[k]["event"] and k + 1 < len(own) and own[k + 1]["start"] == own[k]["time"]:
                    k += 1
                wait = own[k]["time"] - mark
                found.append([id, mark, min(wait, horizon), own[k]["event"] * (wait <= horizon), own[0]["x"]])
    return np.array(found)


@pytest.mark.parametrize("horizon", [1, 2.5, None])
def test_late_entry_gaps_and_repeated_events_in_any_order(horizon):
    rows = changing(60, late=True).sample(frac=0.85, random_state=0)
    rows.loc[rows.index[::9], "event"] = 1
    got = ss.landmark(F, rows, id="id", at=[3, 0, 1.5], horizon=horizon)
    assert got["landmark"].is_monotonic_increasing
    want = by_hand(rows, [0, 1.5, 3], horizon or np.inf)
    np.testing.assert_allclose(got.sort_values(["landmark", "id"]).to_numpy(float), want)


def test_later_covariates_change_nothing():
    rows = changing(50)
    other = rows.assign(x=rows.x.where(rows.start <= 2, 99))
    pd.testing.assert_frame_equal(*(ss.landmark(F, each, id="id", at=[0, 2]) for each in (rows, other)))


def test_causes_past_the_horizon_are_censored():
    data = censored(subjects(200))
    got = ss.landmark("Surv(time, cause) ~ x", data, at=1, horizon=2)
    want = data[data.time > 1]
    assert got.id.tolist() == want.index.tolist()
    assert got.event.tolist() == want.cause.where(want.time <= 3, "none").tolist()
    assert ss.coxph("Surv(time, event) ~ x", got).causes == ("ill", "dead")


def test_rounding_puts_no_landmark_or_horizon_on_the_wrong_side():
    rows = {"start": [0, 0.1 * 3], "time": [0.1 * 3, 0.1 * 9 + 1e-16], "event": [0, 1], "x": [1, 2]}
    got = ss.landmark(F, rows, id=["a", "a"], at=0.3, horizon=0.6)
    assert got.to_numpy().tolist() == [["a", 0.3, 0.6, 1, 2]]


def test_other_frames_and_timedeltas():
    rows = changing(30).drop(columns="cause")
    want = ss.landmark(f"{ROWS} ~ .", rows, id="id", at=[1, 2], horizon=2)
    assert list(want) == ["id", "landmark", "time", "event", "x", "g"]
    days = {"at": pd.to_timedelta([1, 2], "D"), "horizon": pd.Timedelta(days=2)}
    got = ss.landmark(f"{ROWS} ~ .", pl.DataFrame(rows.to_dict("list")), id="id", **days)
    pd.testing.assert_frame_equal(got, want)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        (F, {"id": "g"}, r"id 0 overlap in time: \(0, "),
        (F, {"id": None}, "needs id="),
        (F, {"at": 1e4}, "nobody is at risk"),
        (F, {"horizon": 0}, "horizon must"),
        (f"{ROWS} ~ time", {}, "column 'time' of its own"),
        ("Surv(start, time, type='interval2') ~ x", {}, "interval censoring"),
    ],
)
def test_refusals(formula, options, words):
    with pytest.raises(ss.InputError, match=words):
        ss.landmark(formula, changing(20), **{"id": "id", "at": 1} | options)
