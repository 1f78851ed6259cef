"""tmerge, finegray, and crr with delayed entry: definitions, data as users save it, and refusals."""

import numpy as np
import pandas as pd
import pytest
from cohort_data import LABS, D
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import survstat as ss

DEATH = {"death": ("time", "status")}
LAB = {"lab": ("day", "value")}
DELAYED = "Surv(entry, time, factor(cause)) ~ x + z"


def merged(people=D, labs=LABS, **options):
    return ss.tmerge(ss.tmerge(people[["id", "x"]], people, "id", event=DEATH, **options), labs, "id", tdc=LAB)


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-1, 7), st.integers(0, 9)), min_size=1, max_size=12))
def test_each_row_has_the_value_that_was_last_known_at_its_start(visits):
    people = pd.DataFrame({"id": [3, 1, 2], "x": 0, "time": [6, 2, 4], "status": [1, 0, 1]})
    rows = merged(people, pd.DataFrame([(1, -2, 5), *visits], columns=["id", "day", "value"]))
    for row in rows.itertuples():
        own = sorted((visit for visit in [(1, -2, 5), *visits] if visit[0] == row.id), key=lambda visit: visit[1])
        assert not any(row.tstart < day < row.tstop for _, day, _ in own)
        assert_allclose(row.lab, [np.nan, *(value for _, day, value in own if day <= row.tstart)][-1])
    totals = rows.eval("span = tstop - tstart").groupby("id", sort=False).agg({"span": "sum", "death": ["sum", "last"]})
    assert totals.to_numpy().tolist() == [[6, 1, 1], [2, 0, 0], [4, 1, 1]]


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
def test_dates_give_the_rows_that_days_do(zone):
    origin = pd.Timestamp("2021-03-04 08:20:01", tz=zone)
    people = D.assign(time=origin + pd.to_timedelta(D.time, "D"))
    rows = merged(people, LABS.assign(day=origin + pd.to_timedelta(LABS.day, "D")), tstart=origin)
    days = {name: (rows[name] - origin) / pd.Timedelta(days=1) for name in ("tstart", "tstop")}
    assert_frame_equal(rows.assign(**days), merged(), check_exact=True)
    fit = ss.coxph("Surv(tstart, tstop, death) ~ x", rows.assign(**{k: rows[k] - origin for k in days}))
    assert_allclose(fit.coef, ss.coxph("Surv(time, status) ~ x", D).coef, 1e-6)


def test_data_as_users_save_it_gives_the_same_rows_and_is_left_alone():
    labs = LABS.drop_duplicates(["id", "day"])
    odd = [table.convert_dtypes().astype({"id": "string"}).set_axis([0] * len(table)) for table in (D, labs[::-1])]
    before = [table.copy() for table in odd]
    assert_frame_equal(merged(*odd).astype(float), merged(labs=labs).astype(float))
    for table, copy in zip(odd, before, strict=True):
        assert_frame_equal(table, copy)


def test_text_makes_states_and_a_later_call_adds_to_them():
    people = {"id": ["a", "b"], "time": [9, 7], "end": ["death", "alive"]}
    rows = ss.tmerge({"id": ["a", "b"]}, people, "id", event={"to": ("time", "end")})
    visits = {"id": ["a", "b"], "day": [4, 2], "what": ["ill", "ill"], "smokes": [True, False]}
    rows = ss.tmerge(rows, visits, "id", event={"to": ("day", "what")}, tdc={"was": ("day", "what", "well")})
    assert rows["to"].tolist() == ["ill", "death", "ill", "alive"]
    assert rows["to"].cat.categories.tolist() == ["alive", "death", "ill"]
    assert rows["was"].tolist() == ["well", "ill", "well", "ill"]
    rows = ss.tmerge(rows, {"id": ["a"], "day": [6], "what": ["cured"]}, "id", tdc={"was": ("day", "what")})
    assert rows["to"].tolist() == ["ill", "alive", "death", "ill", "alive"]
    assert rows["was"].tolist() == ["well", "ill", "cured", "well", "ill"]


def test_follow_up_starts_at_a_tstart_of_the_first_table():
    rows = ss.tmerge(D[["id"]].assign(tstart=D.entry), D[::-1], "id", event=DEATH)
    assert_allclose(rows[["tstart", "tstop"]], D[["entry", "time"]])


def test_nothing_happens_in_a_gap_but_a_covariate_changes():
    rows = ss.tmerge({"id": [1]}, {"id": [1, 1], "a": [0, 6], "b": [4, 9]}, "id", tstart="a", tstop="b")
    rows = ss.tmerge(rows, {"id": [1], "day": [5]}, "id", event={"fell": "day"}, cumtdc={"falls": "day"})
    assert rows.to_numpy().tolist() == [[1, 0, 4, 0, 0], [1, 6, 9, 0, 1]]
    assert rows.attrs["tcount"]["fell"]["gap"] == 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: merged(D.assign(time=D.time.mask(D.id == 7, 0))), "id 7 has follow-up that does not end"),
        (lambda: merged(D.assign(time=D.time.mask(D.id == 7))), "id 7 lacks the start or the end"),
        (lambda: merged(D.iloc[[0, 1, 1]]), "id 2 has several rows in data1"),
        (lambda: ss.tmerge(D, D[1:], "id", event=DEATH), "id 1 of data1 is not in data2"),
        (lambda: ss.tmerge(D[:2], D.iloc[[0, 1, 1]], "id", tstop="time"), "id 2 has rows that overlap"),
        (lambda: ss.tmerge(D[:3], LABS.assign(id=[1, 2, 3] * 50), "id", tdc=LAB), "when follow-up ends"),
        (lambda: ss.tmerge(merged().to_dict("list"), LABS, "id", tdc=LAB), "which columns are events"),
        (lambda: ss.tmerge(merged(), LABS, "id", tdc={"death": "day"}), "both an event and a covariate"),
        (lambda: merged(labs=LABS.assign(day=pd.Timestamp("2020"))), "follow-up is in numbers"),
        (lambda: merged(labs=LABS.assign(day="2020-01-01")), "pd.to_datetime"),
        (lambda: ss.finegray("Surv(time, status) ~ x", D), "categorical status"),
        (lambda: ss.finegray("Surv(time, factor(cause)) ~ x", D, count="x"), "already a column 'x'"),
        (lambda: ss.crr(DELAYED, D, id="family"), "overlap"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ss.InputError, match=words):
        call()


def test_with_no_covariates_the_weighted_rows_give_the_aalen_johansen_curve():
    rows = ss.finegray("Surv(entry, time, factor(cause)) ~ 1", D, weights="w")
    found = ss.survfit("Surv(fgstart, fgstop, fgstatus) ~ 1", rows, weights="fgwt").curves({"a": [0]})
    want = ss.survfit("Surv(entry, time, factor(cause)) ~ 1", D, weights="w").curves({"a": [0]})
    assert_allclose(1 - found.survival([1, 4, 12]), want.incidence([1, 4, 12], "1"))


def test_splitting_a_subjects_row_changes_nothing():
    split = ss.survsplit("Surv(entry, time, factor(cause)) ~ x + z + id", D, [1.1, 3], start="entry", event="to")
    formula = "Surv(entry, time, to) ~ x + z"
    whole, parts = ss.crr(DELAYED, D), ss.crr(formula, split, id="id")
    assert_allclose([parts.coef, parts.se], [whole.coef, whole.se], 1e-6)
    assert len(ss.finegray(formula, split, id="id")) - len(split) == len(ss.finegray(DELAYED, D)) - len(D)


@pytest.mark.parametrize(("more", "options"), [("", {}), (" + strata(sex)", {}), ("", {"cengroup": "sex"})])
def test_the_variance_with_delayed_entry_is_the_infinitesimal_jackknifes(more, options):
    step = 1e-3

    def fitted(group, change):
        weights = D.w * (1 + change * (D.set == group))
        return ss.crr(DELAYED + more, D, weights=weights, cluster="set", **options)

    slopes = np.array([fitted(group, step).coef - fitted(group, -step).coef for group in range(1, 21)]) / (2 * step)
    assert_allclose(fitted(0, 0).vcov, slopes.T @ slopes, 1e-3)


def test_the_variance_of_a_factor_of_many_levels_is_that_of_its_dense_columns():
    data = D.assign(g=D.id % 40)
    dense = pd.get_dummies(data.g, prefix="g", drop_first=True, dtype=float)
    data = pd.concat([data, dense], axis=1).sample(1000, replace=True, random_state=0).assign(cause=np.arange(1000) % 3)
    left = "Surv(entry, time, factor(cause)) ~ "
    assert_allclose(ss.crr(left + "factor(g)", data).se, ss.crr(left + " + ".join(dense), data).se, 1e-6)


def test_crr_with_delayed_entry_learns_and_covers():
    rng = np.random.default_rng(0)
    n = 500
    found = []
    for _ in range(100):
        x = rng.integers(0, 2, n)
        risk = np.exp(0.6 * x)
        u = rng.random(n)
        first = u < 1 - 0.5**risk
        time = np.where(first, -np.log1p(-np.minimum(2 - 2 * (1 - u) ** (1 / risk), 1 - 1e-9)), rng.exponential(size=n))
        entry = rng.uniform(-0.4, 1, n).clip(0)
        stop = entry + rng.exponential(2, n)
        data = pd.DataFrame(
            {"entry": entry, "time": np.minimum(time, stop), "cause": (2 - first) * (time < stop), "x": x}
        )
        fit = ss.crr("Surv(entry, time, factor(cause)) ~ x", data[time > entry])
        found.append((fit.coef["x"], fit.se["x"]))
    coef, se = np.array(found).T
    assert abs(coef.mean() - 0.6) < 0.06
    assert 0.89 <= np.mean(np.abs(coef - 0.6) < 1.96 * se) <= 0.99


def test_a_risk_set_that_dies_out_before_others_enter_is_refused():
    data = {"entry": [0, 2, 2, 2], "time": [1, 3, 4, 5], "cause": [2, 1, 0, 1], "x": [0, 1, 0, 0]}
    with pytest.raises(ss.InputError, match="Start follow-up after 1"):
        ss.crr("Surv(entry, time, factor(cause)) ~ x", data)
