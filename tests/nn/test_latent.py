"""The latent-variable model: its likelihood of covariates, what it learns, and missing values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from simulation import simulate

import survstat as ss
from survstat import nn

torch = pytest.importorskip("torch")


def test_the_likelihood_of_mixed_columns_leaves_out_what_is_missing():
    from survstat.nn.latent.columns import CovariateModel

    columns = CovariateModel([0, 1, 3], 2).double().requires_grad_(False)
    x, z = np.array([[0.4, 1, 2], [np.nan, 0, 0], [-2, np.nan, np.nan]]), np.array([[1.0, 5], [-4, 2], [3, 3]])
    scores = z @ columns.slopes.numpy()
    real = stats.t.logpdf(x[:, 0], 4, scores[:, 0], 1.1) - stats.t.logpdf(0, 4)
    binary = stats.bernoulli.logpmf(x[:, 1], 1 - np.exp(-np.logaddexp(0, scores[:, 1])))
    factor = special.log_softmax(scores[:, 2:], axis=1)[range(3), [2, 0, 0]] + 0 * x[:, 2]
    assert_allclose(columns.log_likelihood(torch.tensor(x), torch.tensor(z)), np.nansum([real, binary, factor], axis=0))


@pytest.mark.parametrize("latent", [(2,), (2, 2), (2, 1, 2)])
def test_the_bound_is_the_textbook_one(latent):
    """Its mean is E[ln p(x, z) - ln q(z | x)], here by scipy's densities on draws of its own."""
    from survstat.nn.latent.layers import DeepLatent
    from survstat.nn.training.runtime import seeded

    rng, n = np.random.default_rng(0), 40_000
    module = DeepLatent([0, 1], latent, (3,), 1).requires_grad_(False)
    for weight in module.parameters():
        weight.copy_(torch.tensor(rng.normal(0, 0.25, weight.shape)))
    x = torch.tensor([[0.7, np.nan]], dtype=torch.float64).expand(n, 2)
    with seeded(rng):
        ours = module.covariate_bound(x, *module.encode(x)).numpy()

    def normal(mean, log_spread):
        return stats.norm(mean.numpy(), log_spread.exp().numpy())

    layers, terms = [], np.zeros(n)
    for level, size in enumerate(latent):
        q = normal(*(module.up[level](torch.tensor(layers[-1])) if level else module.encode(x)))
        layers.append(q.rvs((n, size), random_state=rng))
        terms -= q.logpdf(layers[-1]).sum(1)
    priors = [normal(*down(torch.tensor(above))) for down, above in zip(module.down, layers[1:], strict=True)]
    terms += sum(prior.logpdf(z).sum(1) for prior, z in zip([*priors, stats.norm()], layers, strict=True))
    centre = layers[0] @ module.columns.slopes.numpy()[:, 0] + module.columns.intercepts[0].item()
    terms += stats.t.logpdf(0.7, 4, centre, 0.1 + module.columns.log_scales.exp().item())
    constant = sum(latent) / 2 + stats.t.logpdf(0, 4)
    error = np.sqrt((ours.var() + terms.var()) / n)
    assert abs(ours.mean() + constant - terms.mean()) < 4 * error < 0.1


def test_it_learns_and_predicts_without_a_variable_that_training_never_lacked():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"a": rng.normal(size=1600), "kind": rng.choice([*"xyz"], 1600), "code": rng.random(1600) < 0.3})

    def rate(a):
        return np.exp(2 * np.abs(a) - 1.5 + (d.kind == "y").to_numpy() - 0.7 * d.code.to_numpy())

    true, stop = (rng.exponential(size=1600) / rate(d.a.to_numpy())) ** (1 / 1.5), rng.exponential(3, 1600)
    d = d.assign(time=np.minimum(true, stop), event=true < stop)
    fit = nn.deeplatent("Surv(time, event) ~ a + kind + code", d[200:], epochs=35, batch_size=128)
    assert "1 numeric, 1 binary, 1 categorical" in str(fit)
    assert (
        np.abs(fit.curves(d[:200]).survival(0.7)[:, 0] - np.exp(-rate(d.a.to_numpy()) * 0.7**1.5)[:200]).mean() < 0.06
    )
    averaged = np.exp(-rate(rng.normal(size=(500, 1))) * 0.7**1.5).mean(axis=0)
    assert np.abs(fit.curves(d[:200].assign(a=np.nan)).survival(0.7)[:, 0] - averaged[:200]).mean() < 0.06


def test_incomplete_rows_are_used_and_other_columns_stand_in():
    formula, d = simulate(900, "mixed")
    rng = np.random.default_rng(1)
    d["twin"] = d.a + 0.3 * rng.normal(size=900)
    gaps = d.assign(**{name: d[name].mask(rng.random(900) < 0.4) for name in ("a", "twin")})
    fit = nn.deeplatent(formula + " + twin", gaps, epochs=15)
    assert fit.n == 900 and np.corrcoef(fit.predict(d.assign(a=np.nan), "risk"), d.a - d.b / 2)[0, 1] > 0.88
    new = pd.DataFrame({"a": [1, np.nan], "b": np.nan, "noise": np.nan, "twin": np.nan}, ["some", "none"])
    assert fit.predict(new, "median_time").isna().tolist() == fit.embed(new).z16.isna().tolist() == [False, True]
    with pytest.raises(ss.InputError, match="bootstrap_curves"):
        fit.curves(new).bands(5)
    with pytest.raises(ss.InputError, match="twin is missing in every row"):
        nn.deeplatent(formula + " + twin", d.assign(twin=np.nan))


def test_a_patients_rows_stay_on_one_side_of_the_split(monkeypatch):
    from survstat.nn.latent import fitter

    visits, splits = simulate(60)[1].rename_axis("id").reset_index().loc[np.arange(60).repeat(4)], []
    visits["month"] = visits.time * np.tile(np.arange(4) / 4, 60)
    train = fitter.train
    monkeypatch.setattr(fitter, "train", lambda *given, **more: splits.extend(given[2:4]) or train(*given, **more))
    fit = nn.deeplatent("Surv(time - month, event) ~ a + b + cluster(id)", visits, epochs=1)
    fitted, held_out = (set(visits.id.iloc[rows]) for rows in splits)
    assert (len(fitted), len(held_out), fit.n) == (48, 12, 240) and not fitted & held_out


def test_weights_choose_whose_times_are_learnt():
    d = simulate(300)[1].assign(event=1)
    d["w"] = np.where(d.a > 0, 1, 0.02)
    fit = nn.deeplatent("Surv(time, event) ~ 1", d, weights="w", epochs=5)
    assert abs(fit.curves(d[:1]).survival(6).item() - np.average(d.time > 6, weights=d.w)) < 0.06
    assert (d.time > 6).mean() - np.average(d.time > 6, weights=d.w) > 0.15


def test_an_identifier_as_a_factor_is_refused():
    with pytest.raises(ss.InputError, match="6,000 columns and levels"):
        nn.deeplatent("Surv(time, event) ~ factor(id)", simulate(6000)[1].assign(id=range(6000)))


def related_covariates(n, seed):
    """Each covariate is a noisy view of one hidden number, which sets the hazard."""
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=n)
    views = hidden + 0.4 * rng.normal(size=(6, n))
    columns = {"a": 50 + 10 * views[0], "b c": views[1], "flag": views[2] > 0, "dose": np.exp(views[3])}
    columns |= {"stage": 10.0 * np.digitize(views[4], [-0.5, 0.5]), "size": np.where(views[5] > 0, "big", "small")}
    return pd.DataFrame(columns).assign(same=1.0, time=rng.exponential(np.exp(-hidden)), status=1).convert_dtypes()


def test_imputed_values_come_close_to_the_true_ones(tmp_path):
    formula = "Surv(time, status) ~ a + `b c` + flag + log(dose) + factor(stage) + size + same"
    nn.deeplatent(formula, related_covariates(600, 0)).save(tmp_path / "fit")
    true = related_covariates(1000, 1).drop(columns=["time", "status"]).set_axis(range(1000, 0, -1))
    hidden = pd.DataFrame(np.random.default_rng(2).random(true.shape) < 0.2, true.index, true.columns)
    filled = ss.load(tmp_path / "fit").impute(true.mask(hidden))
    true = true.assign(dose=np.log(true["dose"])).set_axis(filled.columns, axis=1)
    assert list(filled.columns) == ["a", "b c", "flag", "log(dose)", "stage", "size", "same"]
    for name, gaps in zip(filled.columns, hidden.to_numpy().T, strict=True):
        if name in ("a", "b c", "log(dose)"):
            errors = (filled[name] - true[name]).to_numpy(float)
            assert_allclose(errors[~gaps], 0, atol=1e-12)
            assert np.sqrt(np.mean(errors[gaps] ** 2)) < 0.6 * true[name].std()  # the best possible is about 0.45
        else:
            right = (filled[name] == true[name]).to_numpy(bool)
            assert right[~gaps].all() and right[gaps].mean() > {"stage": 0.6, "same": 0.99}.get(name, 0.8)


def test_what_is_not_imputed():
    data = related_covariates(60, 0)
    fit = nn.deeplatent("Surv(time, status) ~ a * size + ns(dose, df = 2) + flag", data, epochs=1)
    filled = fit.impute(data.reindex([0, -1]))
    assert list(filled.columns) == ["a", "flag"] and filled.isna().sum(axis=1).tolist() == [0, 2]
