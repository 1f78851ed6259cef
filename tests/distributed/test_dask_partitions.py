"""Checks that must judge all the partitions together, and what a fit leaves behind."""

import os
import pickle
import stat

import dask
import numpy as np
import pandas as pd
import pytest
from dask_data import assert_same_regression, from_parts, simulate

import survstat as ss
from survstat.distributed import site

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


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_files_are_private_and_go_while_the_traceback_lives(tmp_path, monkeypatch, error):
    folder, modes, fetch = tmp_path / "not yet made", [], site.Site.fetch

    def interrupted(*arguments):
        if len(paths := list(folder.rglob("*"))) > 4:
            modes.extend(stat.S_IMODE(path.stat().st_mode) for path in paths)
            raise error
        return fetch(*arguments)

    monkeypatch.setattr(site.Site, "fetch", interrupted)
    with dask.config.set({"survstat.memory": 0, "temporary-directory": str(folder)}), pytest.raises(error) as caught:
        ss.coxph(FORMULA, from_parts(by_outcome(0)))
    assert caught.tb and not list(folder.iterdir())
    assert os.name != "posix" or set(modes) == {0o600, 0o700}


def test_a_task_that_outlives_its_fit_leaves_no_file(tmp_path):
    with dask.config.set({"survstat.memory": 0, "temporary-directory": str(tmp_path)}), site.Site("", None) as ended:
        pass
    box = ended.store.hold(site.Box(1))
    assert box.open() == 1 and not list(tmp_path.iterdir())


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
    fetched, fetch, formula = [], site.Site.fetch, f"Surv(time, status) ~ {right}"
    monkeypatch.setattr(site.Site, "fetch", lambda *a: fetched.append(fetch(*a)) or fetched[-1])
    fit = ss.coxph(formula, from_parts(parts).astype({"id": "category"}))
    assert_same_regression(fit, ss.coxph(formula, pd.concat(parts)))
    assert b"patient" not in pickle.dumps(fetched)
