"""What the networks share: inputs, layers, the trainer, and the fits that hold a module."""
