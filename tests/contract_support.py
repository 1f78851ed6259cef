"""Finds what each fitter honours by trying it. Run this file to rewrite the table in docs/models.md."""

import re
from pathlib import Path

import numpy as np
from contract_models import EVERY_MODEL, TIMES

import survstat as ss

PAGE = Path(__file__).parents[1] / "docs" / "models.md"
TABLE = re.compile(r"^\| model \| left \|.*?\n\n", re.S | re.M)


def _ranks(model, fit, plain):
    new = model.data(300, 2)
    return ss.concordance(ss.Surv(new.time, new.event), model.risk(fit, new)).c > 0.52


def _earlier(model, fit, plain):
    return model.estimates(fit)[:, : len(TIMES)].mean() < model.estimates(plain)[:, : len(TIMES)].mean() - 0.005


def _moves(column, values):
    def check(model, fit, plain):
        first, second = (model.estimates(fit, model.data(30, 1).assign(**{column: value})) for value in values)
        return np.abs(first - second).max() > 0.01

    return check


def _by_cause(model, fit, plain):
    return 0.1 < fit.curves(model.data(30, 1)).incidence(TIMES, "relapse")[:, -1].mean() < 0.7


def _groups_rows(model, fit, plain):
    return "family" not in fit.design.variables and fit.terms == plain.terms


def _changes_the_statistic(model, fit, plain):
    return abs(model.statistic(fit) - model.statistic(plain)) > 0.01


def _with_gaps(data):
    return data.assign(a=data.a.where(data.index % 9 > 0), g=data.g.where(data.index % 9 != 1))


# For each heading: the words that a refusal must have, what to change in the call, and the sign that it was honoured.
FEATURES = {
    "left": ("left", {"response": "Surv(time, event, type='left')"}, _earlier),
    "interval": ("interval", {"response": "Surv(t1, t2, type='interval2')"}, _ranks),
    "delayed entry": ("entry", {"response": "Surv(start, time, event)"}, _earlier),
    "competing risks": ("competing", {"response": "Surv(time, cause)"}, _by_cause),
    "weights": ("weights", {"weights": "w"}, _earlier),
    "`strata()`": ("strata", {"more": " + strata(site)"}, _moves("site", ["east", "west"])),
    "`offset()`": ("offset", {"more": " + offset(known)"}, _moves("known", [-1.0, 1.0])),
    "`cluster()`": ("cluster", {"more": " + cluster(family)"}, _groups_rows),
}
HEADINGS = ["model", *FEATURES, "missing covariates", "bands"]


def change_for(model, heading):
    """What to add to the model's call, to ask for a feature."""
    change = FEATURES[heading][1]
    if "response" in change and "cause" in model.response:
        return {"response": change["response"].replace("time, event", "time, cause")}
    return change


def _has_bands(model, fit, data):
    try:
        lower, upper = model.bands(fit, data[:1])
    except ss.InputError:
        return False
    assert (lower < upper).all()
    return True


def row_of(model):
    """The model's line of the table. Each feature must be either refused by name or seen to act."""
    data, cells = model.data(), []
    plain = model.fit(data)
    for heading, (word, change, honoured) in FEATURES.items():
        try:
            fit = model.fit(data, **change_for(model, heading))
        except ss.InputError as error:
            assert word in str(error) or ("response" in change and model.refusal and model.refusal in str(error))
            cells.append(False)
        else:
            honoured = honoured if model.has_curves else _changes_the_statistic
            assert honoured(model, fit, plain), f"{model.name} takes {heading}, but seems to ignore it"
            cells.append(True)
    cells += [model.fit(_with_gaps(data)).counts.used == len(data), _has_bands(model, plain, data)]
    return "| " + " | ".join([f"`{model.name}`", *("yes" * cell for cell in cells)]) + " |"


def published_rows():
    return TABLE.search(PAGE.read_text(encoding="utf-8")).group().split("\n")[2:-2]


def features_of(model):
    """The features that the manual's table gives the model."""
    rows = [row.split("|")[1:-1] for row in published_rows() if row.startswith(f"| `{model.name}` |")]
    return [name for row in rows for name, cell in zip(HEADINGS, row, strict=True) if name in FEATURES and cell.strip()]


if __name__ == "__main__":
    lines = ["| " + " | ".join(HEADINGS) + " |", "|---" + "|:-:" * (len(HEADINGS) - 1) + "|", *map(row_of, EVERY_MODEL)]
    PAGE.write_text(TABLE.sub("\n".join(lines) + "\n\n", PAGE.read_text(encoding="utf-8")), encoding="utf-8")
