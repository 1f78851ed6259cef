"""The trainer, its callbacks, and the ensemble's layers."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from simulation import simulate

import survstat as ss
from survstat import nn
from survstat.nn import breaks
from survstat.nn.net.architecture import DenseArchitecture, Layers
from survstat.nn.net.objective import Split
from survstat.nn.net.perceptrons import Perceptrons, WindowDropout
from survstat.nn.net.scorer import Scorer

FORMULA, DATA = simulate(200)
SMALL = {"hidden": 4, "verbose": None}


@pytest.mark.parametrize("activation", ["relu", "silu", "tanh", "sigmoid"])
@pytest.mark.parametrize("skip", [False, True])
def test_each_member_is_a_plain_perceptron_in_the_saved_layout(activation, skip):
    layers = Layers(((3, 5), (8, 4), (4, 2)), 1) if skip else Layers(((3, 5), (5, 4), (4, 2)))
    dense, random = Perceptrons(2, layers, activation).double(), torch.Generator().manual_seed(0)
    dense.weights.data.normal_(generator=random)
    x, pull = (torch.randn(2, 7, size, dtype=torch.float64, generator=random) for size in (3, 2))
    bend, plain = getattr(torch.nn.functional, activation), []
    for rows, weights, biases in zip(x, dense.weights, dense.biases, strict=True):
        first = bend(rows @ weights[:15].view(3, 5) + biases[:5])
        second = bend((torch.cat([first, rows], 1) if skip else first) @ weights[15:-8].view(-1, 4) + biases[5:])
        plain.append(second @ weights[-8:].view(4, 2))
    got, want = ([y, *torch.autograd.grad(y, [*dense.parameters()], pull)] for y in (dense(x), torch.stack(plain)))
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("activation", ["relu", "silu", "tanh", "sigmoid"])
@pytest.mark.parametrize(("hidden", "causes", "bins"), [((), 1, 0), ((4,), 1, 6), ((5, 4), 2, 0), ((5, 4), 2, 3)])
def test_the_arrays_give_what_the_module_does(activation, hidden, causes, bins):
    shape = DenseArchitecture(hidden=hidden, activation=activation, ensemble=3, causes=causes, bins=bins)
    scorer, x = Scorer(shape, 2, 6, 6).double(), np.random.default_rng(0).normal(size=(7, 2))
    for weight in scorer.parameters():
        weight.data.normal_(generator=torch.Generator().manual_seed(0))
    outputs, bias = scorer.trained().mean(x)
    torch.testing.assert_close(torch.tensor(outputs.T), scorer(torch.tensor(x).expand(3, -1, -1)).mean(0))
    torch.testing.assert_close(torch.tensor(bias), scorer.bias.mean(0))


def test_dropout_leaves_out_its_share_and_keeps_the_mean():
    dropout = WindowDropout(0.25)
    first, second = (dropout(torch.ones(2, 200, 50)) for _ in range(2))
    assert_allclose(first.unique(), [0, 4 / 3], rtol=1e-6)
    assert first.mean().item() == pytest.approx(1, abs=0.03)
    assert not first.equal(second)


def test_no_tensor_is_left_behind_on_another_device():
    scorer = Scorer(DenseArchitecture(hidden=(4, 4), ensemble=2, bins=3), 2, 6, 6, torch.nn.Linear(3, 5)).to("meta")
    outputs = scorer(torch.zeros(2, 7, 2, device="meta"), WindowDropout(0.5))
    outputs.sum().backward()
    assert outputs.shape == (2, 7, 6)
    assert scorer.trunks[1].weight.grad.is_meta


def test_weight_decay_shrinks_matrices_but_not_biases():
    module = torch.nn.Linear(2, 2)
    weight, bias = module.weight.detach().clone(), module.bias.detach().clone()
    plan = nn.Schedule(epochs=3, learning_rate=0.1, weight_decay=2)
    nn.train(module, lambda rows: 0 * module(torch.ones(2)).sum(), np.arange(4), schedule=plan)
    torch.testing.assert_close([module.weight.data, module.bias.data], [weight * 0.8**3, bias])


def test_a_loss_must_be_a_tensor():
    with pytest.raises(ss.InputError, match="must return a tensor"):
        nn.train(torch.nn.Linear(1, 1), lambda rows: 1.0, np.arange(4))


def line(target=3.0):
    module = torch.nn.Linear(1, 1, bias=False)
    module.weight.data.zero_()
    return module, lambda rows: (module.weight.sum() - target) ** 2


def test_early_stopping_restores_the_best_weights():
    (module, loss), seen = line(), []
    plan = nn.Schedule(learning_rate=0.1, patience=3, callbacks=lambda epoch: seen.append(module.weight.item()))
    run = nn.train(module, loss, np.arange(4), lambda: abs(module.weight.item() - 1), plan)
    assert run.kept == 1 + np.argmin(np.abs(np.subtract(seen, 1))) == len(seen) - 3
    assert module.weight.item() == seen[run.kept - 1] and not module.training


def test_each_epoch_has_every_row_once():
    (module, loss), batches = line(), []
    nn.train(
        module,
        lambda rows: batches.append(rows) or loss(rows),
        np.arange(10),
        None,
        nn.Schedule(epochs=2, batch_size=4),
    )
    assert [len(rows) for rows in batches] == [4, 3, 3] * 2 and sorted(np.concatenate(batches[3:])) == [*range(10)]


def test_a_loss_that_is_not_finite_stops_the_training():
    module, loss = line()
    with pytest.warns(ss.ConvergenceWarning, match="no longer finite"):
        run = nn.train(module, lambda rows: loss(rows) * (np.nan if module.weight > 0.01 else 1), np.arange(4))
    assert not run.converged and 0 < module.weight.item() < 0.02


def test_rows_held_out_are_never_trained_on():
    seen = {True: set(), False: set()}

    class Spy(torch.nn.Linear):
        def forward(self, x):
            seen[self.training].update(x[:, 0].tolist() if len(x) > 2 else ())
            return super().forward(x)

    d = DATA.assign(id=DATA.index // 4)
    ss.survnet("Surv(time, event) ~ id + cluster(id)", d.assign(), network=Spy(1, 2), validation=0.2, epochs=3)
    assert (len(seen[True]), len(seen[False])) == (40, 10) and not seen[True] & seen[False]


def trained_with(monkeypatch, data, splits, **options):
    """The fit, and its first member's weights after each epoch, when the rows are split as given."""
    monkeypatch.setattr("survstat.nn.net.training._splits", lambda *given: [Split(*split) for split in splits])
    weights = []
    record = [lambda epoch: weights.append(epoch.network.dense.weights[0].detach().numpy().copy())]
    fit = ss.survnet(FORMULA, data, epochs=3, ramps=3, ensemble=len(splits), callbacks=record, **SMALL, **options)
    return fit, np.array(weights)


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "piecewise", "breaks": "learn"}, {"loss": "cox"}, {"loss": "spline", "k": 2}, {"loss": "mixture"}],
    ids=str,
)
def test_rows_held_out_by_one_network_only_choose_its_epoch(monkeypatch, options):
    data, split = DATA.assign(w=1.0), [(np.arange(160), np.arange(160, 200))]
    other = data.copy()
    other.loc[160:, ["time", "a", "w"]] *= [7, -3, 50]
    other.loc[160:, "event"] = 1
    ratios, learn = [], breaks.learnt_breaks
    monkeypatch.setattr(breaks, "learnt_breaks", lambda targets, risk: ratios.append(risk) or learn(targets, risk))
    (first, want), (second, got) = (trained_with(monkeypatch, d, split, weights="w", **options) for d in (data, other))
    assert_array_equal(got, want)
    assert_array_equal(ratios[:1], ratios[1:])
    assert_array_equal(first.breaks, second.breaks)
    assert first.history["training"].equals(second.history["training"]) and not first.history.equals(second.history)


@pytest.mark.parametrize("options", [{}, {"loss": "weibull"}, {"breaks": [4, 8]}, {"loss": "cox"}], ids=str)
def test_a_member_of_an_ensemble_learns_nothing_of_the_outcomes_that_judge_it(monkeypatch, options):
    halves, other = (np.arange(100), np.arange(100, 200)), DATA.copy()
    for column in ("time", "event"):  # shared breaks and step sizes may know what the outcomes are, but not whose
        other.loc[100:, column] = DATA[column].to_numpy()[:99:-1]
    if "breaks" in options or "cox" in options.values():  # these share nothing of them
        other.loc[100:, "time"] *= 3
    want, got = (trained_with(monkeypatch, d, [halves, halves[::-1]], **options)[1] for d in (DATA, other))
    assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("mode", [lambda: torch.autocast("cpu"), torch.no_grad, torch.inference_mode])
def test_your_module_is_trained_in_any_of_pytorchs_modes(mode):
    module = torch.nn.Linear(3, 4)
    with mode():
        fit = ss.survnet(FORMULA, DATA, network=module, epochs=2)
    assert fit.converged and not torch.equal(fit.network.trunks[0].weight, module.weight)


def test_callbacks(tmp_path, capsys):
    picture = nn.PlotCurves(DATA[:2], 2, tmp_path / "{epoch}.png")
    callbacks = [nn.Log(2), nn.Checkpoint(tmp_path / "fit{epoch}", 2), picture, lambda e: e.number == 4 and e.stop()]
    fit = ss.survnet(FORMULA, DATA, "cox", validation=0, callbacks=callbacks, **SMALL)
    assert capsys.readouterr().out.splitlines()[1] == f"epoch 4: training {fit.history['training'][4]:.4f}"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2.png", "4.png", "fit2", "fit4"]
    assert ss.load(tmp_path / "fit4").predict(DATA).equals(fit.predict(DATA))
    assert len(picture.ax.lines) == 4 and len(picture.ax.get_legend().get_texts()) == 2
    assert ss.survnet(FORMULA, DATA, "cox", validation=0, epochs=4, **SMALL).history.equals(fit.history)


def test_seeds_and_global_state():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    first, again, other = (ss.survnet(FORMULA, DATA, epochs=2, seed=seed).history for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()
