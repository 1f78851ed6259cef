"""What the fitters with standard errors have in common."""

import pytest
from contract_models import simulated
from numpy.testing import assert_allclose

import survstat as ss

F = "Surv(time, event) ~ a + b"
every_fitter = pytest.mark.parametrize("fitter", [ss.coxph, ss.survreg, ss.aftrank, ss.propodds])


@every_fitter
def test_robust_false_warns_and_leaves_the_clusters_out(fitter):
    with pytest.warns(ss.DataWarning, match="no effect with robust=False"):
        fit = fitter(F + " + cluster(family)", simulated(), robust=False)
    plain = fitter(F, simulated())
    assert not fit.robust
    assert_allclose(fit.vcov, plain.vcov)
    assert_allclose(fit.concordance.se, plain.concordance.se)


@every_fitter
def test_one_cluster_is_refused(fitter):
    with pytest.raises(ss.InputError, match="only one group"):
        fitter(F + " + cluster(site)", simulated().assign(site="east"))


@every_fitter
def test_fractional_weights_mean_a_robust_variance(fitter):
    assert not fitter(F, simulated(), weights="w").robust
    assert fitter(F, simulated().assign(w=1.5), weights="w").robust


@pytest.mark.parametrize("fitter", [ss.coxph, ss.propodds])
def test_models_of_ranks_take_any_times(fitter):
    data = simulated()
    with pytest.warns(ss.DataWarning, match="time is negative"):
        moved = fitter(F, data.assign(time=(data.time - 5) * 1e120))
    assert_allclose(moved.coef, fitter(F, data).coef, rtol=1e-6)


@every_fitter
def test_a_small_estimate_is_readable_beside_a_large_one(fitter):
    fit = fitter(F, simulated().assign(a=lambda d: d.a * 1e5, b=lambda d: d.b / 1e4))
    cells = next(line for line in str(fit.summary()).split("\n") if line.startswith("a ")).split()[1:]
    assert float(cells[0]) == pytest.approx(fit.coef["a"], rel=0.05)
    assert any(float(cell) == pytest.approx(fit.se["a"], rel=0.05) for cell in cells[1:3])
