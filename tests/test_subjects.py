"""`id=` and `cluster=` in the regressions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import survstat as ss

LUNG = ss.datasets.load("lung").assign(pair=np.arange(228) // 2, cause=lambda d: (d.status - 1) * d.sex)
FORMULA = "Surv(time, status) ~ age"


@pytest.mark.parametrize("fitter", [ss.coxph, ss.survreg, ss.propodds, ss.aftrank, ss.crr])
def test_the_argument_is_the_special(fitter):
    formula = "Surv(time, factor(cause)) ~ age" if fitter is ss.crr else FORMULA
    want = fitter(f"{formula} + cluster(inst)", LUNG)
    for cluster in ("inst", LUNG["inst"].to_numpy()):
        got = fitter(formula, LUNG, cluster=cluster)
        assert got.n == 227
        assert_allclose(got.vcov, want.vcov)
        assert_allclose(fitter(f"{formula} + cluster(inst)", LUNG, cluster=cluster).vcov, want.vcov)
    with pytest.raises(ss.InputError, match="not both"):
        fitter(f"{formula} + cluster(inst)", LUNG, cluster="pair")


@pytest.mark.parametrize("fitter", [ss.coxph, ss.survreg, ss.propodds])
def test_subjects_are_clusters_only_if_one_has_several_events(fitter):
    assert_allclose(fitter(FORMULA, LUNG, id="pair").vcov, fitter(FORMULA, LUNG, cluster="pair").vcov)
    assert not fitter(FORMULA, LUNG, id="pair", robust=False).robust
    once = np.where(LUNG["status"] == 2, np.arange(228), -1)
    assert not fitter(FORMULA, LUNG, id=once).robust
    assert_allclose(fitter(FORMULA, LUNG, id=once, robust=True).vcov, fitter(FORMULA, LUNG, cluster=once).vcov)


@pytest.mark.parametrize("fitter", [ss.coxph, ss.survreg])
def test_dask_takes_clusters_and_refuses_subjects(fitter):
    parts = pytest.importorskip("dask.dataframe").from_pandas(LUNG, npartitions=2)
    want = fitter(FORMULA, LUNG, cluster="inst")
    assert_allclose(fitter(FORMULA, parts, cluster="inst").vcov, want.vcov, rtol=1e-5)
    with pytest.raises(ss.InputError, match="give cluster="):
        fitter(FORMULA, parts, id="pair")
