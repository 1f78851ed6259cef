"""The deep Gaussian process: its algebra, what it learns, and its bands."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import ndtr
from simulation import simulate

import survstat as ss
from survstat import nn

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(("rows", "inputs"), [(5, 2), (3000, 100)])  # the second takes several blocks and panels
def test_a_layer_is_the_textbook_sparse_process(rows, inputs):
    from survstat.nn.gp.layers import SparseGPLayer

    rng, layer = np.random.default_rng(0), SparseGPLayer(inputs, 4, [1.0, 1.0]).requires_grad_(False)
    for weight in layer.parameters():
        weight.copy_(torch.tensor(rng.normal(0, 0.6, weight.shape)))
    u, points = rng.normal(size=(rows, inputs)), layer.inducing.numpy()
    lengths = layer.log_lengths.exp().numpy() * np.sqrt(inputs)

    def kernel(a, b):
        return np.exp(-(((a[:, None] - b) / lengths) ** 2).sum(axis=2) / 2)

    prior, across = kernel(points, points) + 1e-6 * np.eye(4), kernel(u, points)
    solved, root, centre = np.linalg.solve(prior, across.T).T, layer.values.root(), layer.values.mean
    weights = np.c_[solved @ np.linalg.cholesky(prior), u * layer.log_slope.exp().item() / np.sqrt(inputs)]
    variance = 1 - (solved * across).sum(axis=1) + (weights @ (root @ root.mT).numpy() * weights).sum(axis=2)
    mean, spread = layer.moments(torch.tensor(u))
    assert_allclose(np.c_[mean, spread**2], np.c_[weights @ centre.numpy().T, variance.T], rtol=1e-8)
    normal = torch.distributions.MultivariateNormal
    exact = torch.distributions.kl_divergence(
        normal(centre, scale_tril=root), normal(0 * centre, torch.eye(4 + inputs).double())
    )
    assert_allclose(layer.values.divergence(), exact.sum())


def test_it_learns_each_cause_and_knows_where_it_is_unsure():
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(1000, 3)), columns=["a", "b", "noise"])
    first, second = (1 - 1.3 * d.a.abs()).to_numpy(), (0.3 + 0.7 * d.b).to_numpy()
    times = np.vstack([rng.exponential(4, 1000), np.exp([first, second] + 0.6 * rng.normal(size=(2, 1000)))])
    d = d.assign(time=times.min(axis=0), cause=pd.Categorical(times.argmin(axis=0)))
    fit = nn.deepgp("Surv(time, cause) ~ a + b + noise", d[100:], epochs=75)
    curves, z = fit.curves(d[:100]), np.linspace(-6, 6, 2001)
    logs = first[:100, None] + 0.6 * z
    truth = (np.gradient(ndtr(z)) * (logs < 0.2) * ndtr((second[:100, None] - logs) / 0.6)).sum(axis=1, keepdims=True)
    (lower, upper), mean = curves.incidence_bands(np.exp(0.2), 1), curves.incidence(np.exp(0.2), 1)
    assert np.abs(mean - truth).mean() < 0.05 < truth.std() / 4
    assert ((lower < truth) & (truth < upper)).mean() > 0.8 and (upper - lower).mean() < 0.25
    assert (lower < mean).all() and (mean < upper).all() and fit.importance.index[-1] == "noise"

    odd = fit.curves({"a": [1, 1, np.nan], "b": [0, 0, np.nan], "noise": [0, 30, np.nan]})
    near, far, missing = odd.std_err(0.6)[:, 0]
    assert 0.5 < np.median((upper - lower) / curves.incidence_std_err(np.exp(0.2), 1)) / 3.92 < 1.2
    assert far > 2 * near and np.isnan(missing) and np.isnan(odd.bands(0.6)[0][2]).all()
    assert len(odd.plot_incidence(conf_int=0.9).collections) == len(odd.plot(conf_int=True).collections) == 2


def test_without_covariates_it_agrees_with_maximum_likelihood():
    formula, d = simulate(400, "interval entry")
    formula, d["w"] = formula.partition("~")[0] + "~ 1", 1 + 2 * (d.a > 0)
    ours = nn.deepgp(formula, d, "weibull", weights="w", latent=1, inducing=2, epochs=150, batch_size=400)
    ours, exact = ours.curves(d[:1]), ss.survreg(formula, d, weights="w").curves(d[:1])
    assert_allclose(ours.survival([4, 12]), exact.survival([4, 12]), atol=0.01)
    assert 0.8 < (ours.std_err(8) / exact.std_err(8)).item() < 2


def test_the_scale_of_sampling_weights_does_not_matter():
    formula, d = simulate(60)
    one, other = (nn.deepgp(formula, d, weights=k * d.a.abs(), epochs=5).predict(d, "risk") for k in (1, 1000))
    assert_allclose(one, other, atol=1e-8)


@pytest.mark.parametrize(("dist", "noise"), [("weibull", stats.gumbel_l), ("lognormal", stats.norm)])
def test_the_family_is_chosen_through_a_bent_effect(dist, noise):
    rng = np.random.default_rng(0)
    x, stop = rng.normal(size=1000), rng.exponential(8, 1000)
    time = np.exp(1 - 1.3 * np.abs(x) + 0.7 * noise.rvs(size=1000, random_state=rng))
    data = {"x": x, "time": np.minimum(time, stop), "event": time <= stop}
    assert nn.deepgp("Surv(time, event) ~ x", data, inducing=8, callbacks=lambda epoch: epoch.stop()).dist == dist


def test_a_chosen_family_gives_the_fit_of_the_named_one():
    formula, d = simulate(60)
    chosen = nn.deepgp(formula, d, epochs=4)
    assert chosen.predict(d).equals(nn.deepgp(formula, d, chosen.dist, epochs=4).predict(d))


def test_cluster_is_refused(lung):
    with pytest.raises(ss.InputError, match="cluster"):
        nn.deepgp("Surv(time, status) ~ age + cluster(inst)", lung)


def test_the_scale_of_the_noise_follows_a_covariate(tmp_path):
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, 1000)
    data = {"x": x, "time": np.exp(np.exp(-0.7 * x) * rng.normal(size=1000)), "event": np.ones(1000)}
    fit = nn.deepgp("Surv(time, event) ~ x", data, "lognormal", latent=1, inducing=8, epochs=60)
    grid, times = np.array([-0.8, 0, 0.8]), np.array([0.4, 2.5])
    truth = stats.norm.sf(np.log(times) / np.exp(-0.7 * grid[:, None]))
    assert_allclose(fit.curves({"x": grid}).survival(times), truth, atol=0.04)
    assert np.ptp(truth, axis=0).min() > 0.2


def test_the_prior_of_the_outputs_covariance_is_wisharts():
    from survstat.nn.gp.layers import DeepGP

    rng, network, sums = np.random.default_rng(0), DeepGP(1, 1, 1, 2).requires_grad_(False), []
    for mixing in rng.normal(size=(3, 2, 2)):
        network.second.mixing.copy_(torch.tensor(mixing))
        sums.append(network.penalty().item() + stats.wishart(5, np.eye(2)).logpdf(mixing @ mixing.T))
    assert_allclose(sums, sums[0])


@pytest.mark.parametrize(("rows", "batches"), [(100, 1), (2000, 8), (20_000, 30)])
def test_batches_grow_with_the_rows(monkeypatch, rows, batches):
    plans = []

    def refuse(module, loss, positions, validation, schedule, **options):
        plans.append(schedule)
        raise InterruptedError

    monkeypatch.setattr("survstat.nn.gp.fitter.train", refuse)
    with pytest.raises(InterruptedError):
        nn.deepgp(*simulate(rows), "weibull")
    assert -(-rows // plans[0].batch_size) == batches
    assert plans[0].epochs * batches == (1200 if rows == 20_000 else 600)
