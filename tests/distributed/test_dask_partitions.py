"""Checks that must judge all the partitions together, and what a fit leaves behind."""

import os
import pickle

import dask
import numpy as np
import pandas as pd
import pytest
from dask_data import assert_same_regression, from_parts, simulate

import survstat as ss
from survstat.distributed import scheduler

pytestmark = pytest.mark.usefixtures("serial")
FORMULA = "Surv(time, status) ~ z"


def by_outcome(censored):
    """The censored rows and the events, of a status that is `censored` or one more."""
    data = simulate(150)[["time", "status", "z"]]
    return [data[data["status"] == k].assign(status=k + censored) for k in (0, 1)]


@pytest.mark.parametrize("censored", [0, 1])
@pytest.mark.parametrize(("column", "kind"), [("z", "right"), ("time", "right"), ("time", "left")])
def test_one_partition_may_lose_all_its_censored_rows(censored, column, kind):
    quiet, events = by_outcome(censored)
    parts = [pd.concat([quiet[:-5].assign(**{column: np.nan}), events]), quiet[-5:]]
    formula = f"Surv(time, status, type='{kind}') ~ z"
    assert_same_regression(ss.survreg(formula, from_parts(parts)), ss.survreg(formula, pd.concat(parts)))


@pytest.mark.parametrize("censored", [0, 1])
@pytest.mark.parametrize("column", ["z", "time"])
def test_losing_the_censored_rows_of_all_partitions_is_refused(censored, column):
    quiet, events = by_outcome(censored)
    quiet = quiet.assign(**{column: np.nan})
    with pytest.raises(ss.InputError, match=f"{column} is missing in every"):
        ss.coxph(FORMULA, from_parts([quiet[:5], events, quiet[:0], quiet[5:]]))


def test_partitions_that_code_the_status_differently_are_refused():
    with pytest.raises(ss.InputError, match="0 in some partitions and 2 in others"):
        ss.coxph(FORMULA, from_parts([pd.concat(by_outcome(k)) for k in (0, 1)]))


def test_a_memory_limit_that_local_threads_cannot_keep_is_remarked_on():
    parts = by_outcome(0)
    with dask.config.set({"survstat.memory": "20kB"}), pytest.warns(UserWarning, match="Client.memory_limit"):
        fit = ss.coxph(FORMULA, from_parts(parts))
    assert_same_regression(fit, ss.coxph(FORMULA, pd.concat(parts)))


def test_rows_do_not_travel_to_and_from_a_pool_of_processes():
    parts, readers = by_outcome(0), set()
    lazy = from_parts(parts).map_partitions(lambda part: readers.add(os.getpid()) or part, meta=parts[0])
    with dask.config.set(scheduler="processes"):
        fit = ss.coxph(FORMULA, lazy, n_jobs=1)
    assert readers == {os.getpid()}
    assert_same_regression(fit, ss.coxph(FORMULA, pd.concat(parts)))


@pytest.mark.parametrize("right", ["z + cluster(id)", ". - id"])
def test_the_categories_of_an_identifier_stay_on_the_workers(monkeypatch, right):
    parts = [part.assign(id=[f"patient {i % 60}" for i in part.index]) for part in by_outcome(0)]
    fetched, fetch, formula = [], scheduler.Scheduler.fetch, f"Surv(time, status) ~ {right}"
    monkeypatch.setattr(scheduler.Scheduler, "fetch", lambda *a: fetched.append(fetch(*a)) or fetched[-1])
    fit = ss.coxph(formula, from_parts(parts).astype({"id": "category"}))
    assert_same_regression(fit, ss.coxph(formula, pd.concat(parts)))
    assert b"patient" not in pickle.dumps(fetched)
