"""Real worker processes, on this machine alone."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask_data import assert_same_regression, simulate
from distributed import Client, LocalCluster
from distributed.protocol import deserialize_bytes, serialize_bytes
from numpy.testing import assert_allclose

import survstat as ss
from survstat.distributed import scheduler

FORMULA = "Surv(time, status) ~ x + z + arm"


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": True, "silence_logs": 50}
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(host="127.0.0.1", **options, **quiet) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    data, folder = simulate(2000), tmp_path_factory.mktemp("parquet")
    dd.from_pandas(data, 3).to_parquet(folder)
    return data, dd.read_parquet(folder)


def test_arrays_come_back_from_a_workers_disk_aligned():
    result = scheduler.TaskResult([np.ones(3, dtype=bool), np.arange(20_000.0).reshape(-1, 2).T])
    found = deserialize_bytes(bytearray(serialize_bytes(result))).value[1]
    assert found.flags.aligned and found.flags.writeable and np.array_equal(found, result.value[1])


def test_mtlr_survreg_and_survfit(client, stored):
    data, lazy = stored
    formula = FORMULA + " + cluster(id)"
    assert_same_regression(ss.survreg(formula, lazy), ss.survreg(formula, data))
    truth, fit = (ss.mtlr(FORMULA, d, nintervals=5) for d in stored)
    assert_allclose(fit.weight_matrix, truth.weight_matrix, atol=1e-6)
    assert_allclose(fit.predict(lazy).compute(), truth.predict(data).T, atol=1e-6)
    truth, fit = (ss.survfit("Surv(time, status) ~ arm", d) for d in stored)
    pd.testing.assert_frame_equal(fit.table, truth.table)
    with pytest.raises(ss.InputError, match="n_jobs"):
        ss.coxph(FORMULA, lazy, n_jobs=2)


def test_executors_give_the_same_results(client, stored):
    data, options = stored[0][:300].dropna(subset="x"), {"nfolds": 3}

    def results(executor):
        scores = ss.cross_validate(ss.coxph, FORMULA, data, {"ridge": [0, 9]}, executor=executor, **options).scores
        losses = ss.mtlr_cv(FORMULA, data, nintervals=3, C1_vec=[1e-4, 0.03, 100], executor=executor, **options)
        deviances = ss.coxnet_cv(FORMULA, data, lambdas=[0.1, 0.01, 0], executor=executor, **options).fold_loss
        curves = ss.bootstrap_curves(ss.survreg, FORMULA, data, data[:2], 5, executor=executor)
        return np.concatenate([np.ravel(a) for a in (scores, losses.fold_loss, deviances, curves.bands([2, 9]))])

    truth = results(None)
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        for executor in (threads, processes, client.get_executor()):
            assert np.array_equal(results(executor), truth)
        with pytest.warns(ss.ConvergenceWarning, match="maxit"):
            ss.cross_validate(ss.mtlr, FORMULA, data, maxit=1, refit=False, executor=processes, **options)
    with pytest.raises(ss.InputError, match="get_executor"):
        ss.cross_validate(ss.coxph, FORMULA, data, executor=client)


def test_a_worker_lost_in_mid_fit_changes_nothing(client, stored, monkeypatch):
    (data, lazy), formula = stored, "Surv(start, time, status) ~ x + z + strata(arm)"
    fetch, lost, passes = scheduler.Scheduler.fetch, [], []

    def fetch_and_lose_a_worker(*arguments):
        passes.append(result := fetch(*arguments))
        if len(passes) == 16:  # the rows are sorted, and the optimiser is under way
            worker, keys = max(client.has_what().items(), key=lambda item: len(item[1]))
            lost.extend(keys)
            client.restart_workers([worker])
        return result

    monkeypatch.setattr(scheduler.Scheduler, "fetch", fetch_and_lose_a_worker)
    assert_same_regression(ss.coxph(formula, lazy), ss.coxph(formula, data))
    assert lost and len(passes) > 20


def test_fits_inside_tasks(client):
    """As many tasks as the cluster has threads, each of which waits for tasks of its own."""
    data = simulate(300)

    def coefficients(fitter):
        return getattr(ss, fitter)(FORMULA, dd.from_pandas(data, 2)).coef

    fitters = ["coxph", "survreg"]
    for fitter, future in zip(fitters, client.map(coefficients, fitters), strict=True):
        assert_allclose(future.result(120), getattr(ss, fitter)(FORMULA, data).coef, atol=1e-6)
