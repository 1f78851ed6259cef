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

A new public name goes in `__init__.pyi`, and a new kind of saved model in `loading.KINDS`.
"""

from survstat._util.lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__, needs="torch")
