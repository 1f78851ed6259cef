"""Neural survival models, their trainer, and the package's likelihoods as PyTorch losses.

PyTorch is imported when a name here is first used. A model is put together from these parts of `nn.training`:

    fitting, held_out = split_rows(frame, validation, random)                   # inputs
    scaling = InputScaling.of(frame.x[fitting])                                 # inputs
    with seeded(random, device):                                                # runtime
        module = mlp(n_columns, (64, 64), head.size, start=head.start(outcomes)) # layers
    x = as_input(scaling(frame.x), module.to(device))                           # runtime
    run = train(                                                                # trainer
        module,
        lambda rows: head_loss(head, module(x[rows]), outcomes.take(rows)),      # autograd
        fitting, held_out, Schedule(epochs=100), random=random,
    )
    return SomeFit(network=module, _run=run, converged=run.converged, ...)      # a NetworkFit, saved as Weights

A new public name goes in `__init__.pyi`, and a new kind of saved model in `loading.KINDS`.
"""

from survstat._util.lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__, needs="torch")
