"""The example data, installed as `survstat._datasets` and read by `survstat.datasets`."""
