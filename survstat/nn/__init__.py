"""Neural survival models, their trainer, and the package's likelihoods as PyTorch losses.

PyTorch is imported when a name here is first used. A model is put together from these parts:

    fitting, held_out = split_rows(frame, validation, random)                # nn.inputs
    scaling = Standardiser.of(frame.x[fitting])                              # nn.inputs
    with seeded(random, device):                                             # nn.runtime
        module = mlp(n_columns, (64, 64), head.size, start=head.start(targets)).to(device)  # nn.layers
        x = as_input(scaling(frame.x), module)                               # nn.runtime
        run = train(                                                         # nn.trainer
            module,
            lambda rows: head_loss(head, module(x[rows]), targets.take(rows)),  # nn.autograd
            fitting, held_out, Schedule(epochs=100), random=random,
        )
    head = head.finish(forward(module, scaling(frame.x)).T, targets)         # nn.runtime
    return SomeFit(network=module, _run=run, converged=run.converged, ...)   # a NetworkFit of nn.base

A new public name goes in `_HOMES` below, and a new kind of saved model in `loading.KINDS`.
"""

from importlib import import_module
from typing import Any

from survstat.extras import require

_HOMES = {
    "Schedule": "trainer",
    "train": "trainer",
    "mlp": "layers",
    "Checkpoint": "callbacks",
    "Epoch": "callbacks",
    "Log": "callbacks",
    "PlotCurves": "callbacks",
    "SurvivalLoss": "losses",
    "survnet": "net",
    "SurvnetFit": "net_fit",
    "NetworkFit": "base",
    "survcnn": "cnn",
    "ImageFit": "cnn",
    "survrnn": "rnn",
    "ReturnFit": "rnn",
    "backtest_returns": "rnn",
    "Backtest": "rnn",
    "simulate_slides": "simulated",
    "simulate_visits": "simulated",
    "deepgp": "gp",
    "DeepGPFit": "gp",
    "deeplatent": "latent",
    "DeepLatentFit": "latent",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require("torch", f"survstat.nn.{name}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
