"""Finds what each fitter honours by trying it. Run this file to rewrite the table in docs/models.md."""

import re
from pathlib import Path

import numpy as np
from contract_models import MODELS, TIMES, simulated, survival

import survstat as ss

PAGE = Path(__file__).parents[1] / "docs" / "models.md"
TABLE = re.compile(r"^\| model \| left \|.*?\n\n", re.S | re.M)


def _ranks(fit):
    new = simulated(300, 2)
    return ss.concordance(ss.Surv(new.time, new.event), fit.predict(new, type="risk")).c > 0.52


def _earlier(fit, plain):
    return survival(fit).mean() < survival(plain).mean() - 0.005


def _moves(column, values):
    def check(fit, plain):
        first, second = (survival(fit, simulated(30, 1).assign(**{column: value})) for value in values)
        return np.abs(first - second).max() > 0.01

    return check


def _by_cause(fit, plain):
    return 0.1 < fit.curves(simulated(30, 1)).incidence(TIMES, "relapse")[:, -1].mean() < 0.7


def _with_gaps(data):
    return data.assign(a=data.a.where(data.index % 9 > 0), g=data.g.where(data.index % 9 != 1))


# For each heading: the words that a refusal must have, what to change in the call, and the sign that it was honoured.
FEATURES = {
    "left": ("left", {"response": "Surv(time, event, type='left')"}, _earlier),
    "interval": ("interval", {"response": "Surv(t1, t2, type='interval2')"}, lambda fit, plain: _ranks(fit)),
    "delayed entry": ("entry", {"response": "Surv(start, time, event)"}, _earlier),
    "competing risks": ("competing", {"response": "Surv(time, cause)"}, _by_cause),
    "weights": ("weights", {"weights": "w"}, _earlier),
    "`strata()`": ("strata", {"more": " + strata(site)"}, _moves("site", ["east", "west"])),
    "`offset()`": ("offset", {"more": " + offset(known)"}, _moves("known", [-1.0, 1.0])),
    "`cluster()`": ("cluster", {"more": " + cluster(family)"}, lambda fit, plain: "family" not in fit.variables),
}


def row_of(model):
    """The model's line of the table. Each feature must be either refused by name or seen to act."""
    data, cells = simulated(), [f"`{model.name}`"]
    plain = model.fit(data)
    for heading, (word, change, honoured) in FEATURES.items():
        if "response" in change and model.fitter == "crr":
            change = {"response": change["response"].replace("time, event", "time, cause")}
        try:
            fit = model.fit(data, **change)
        except ss.InputError as error:
            assert re.search(word + ("|categorical" if model.fitter == "crr" else ""), str(error)), (heading, error)
            cells.append("")
        else:
            assert honoured(fit, plain), f"{model.name} takes {heading}, but seems to ignore it"
            cells.append("yes")
    cells.append("yes" if model.fit(_with_gaps(data)).n == len(data) else "")
    try:
        lower, upper = plain.curves(data[:1]).bands(TIMES[1])
    except ss.InputError:
        cells.append("")
    else:
        assert (lower < upper).all()
        cells.append("yes")
    return "| " + " | ".join(cells) + " |"


if __name__ == "__main__":
    headings = ["model", *FEATURES, "missing covariates", "bands"]
    lines = ["| " + " | ".join(headings) + " |", "|---" + "|:-:" * (len(headings) - 1) + "|", *map(row_of, MODELS)]
    PAGE.write_text(TABLE.sub("\n".join(lines) + "\n\n", PAGE.read_text(encoding="utf-8")), encoding="utf-8")
