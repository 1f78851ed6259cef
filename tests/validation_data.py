"""The data and the numbers of tests/validation/reference.R."""

import json
from pathlib import Path

import numpy as np

import survstat as ss

R = json.loads((Path(__file__).parent / "validation" / "reference.json").read_text())


def untied(name):
    """The rows with a `risk`, their response, and the cause that is scored."""
    data = ss.datasets.load("gbsg" if name == "gbsg" else "mgus2")
    nudge = np.arange(1, len(data) + 1) / 1e4
    if name == "gbsg":
        data = data.assign(time=data.rfstime + nudge, event=data.status, risk=data.nodes / (data.nodes + 5))
        return data, ss.Surv(data.time, data.event), None
    data = data.assign(time=data.etime + nudge, risk=(data.age / 100) ** 3)
    return data, ss.Surv(data.time, data.cause, censored="censor"), "death"
