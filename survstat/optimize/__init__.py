"""Fitting a loss: the L-BFGS-B wrapper, the linear learner's pass over the rows, and maximum likelihood."""
