"""Every loss, with every response that it takes: its gradient is its derivative, whatever the order of the rows."""

from functools import partial
from operator import attrgetter

import numpy as np
import pytest
from contract_models import simulated
from numpy.testing import assert_allclose

import survstat as ss
from survstat._util.threads import ThreadPool
from survstat.data.rows import Factor
from survstat.learners.heads import BoostingLossSpec, NetworkLossSpec, outcome_rows
from survstat.losses.cox import CoxLoss
from survstat.losses.fine_gray import FineGrayLoss
from survstat.losses.gehan import GehanLoss
from survstat.losses.hinge import PairHinge
from survstat.losses.transformation import TransformationLoss

N = 60
STEP = 1e-5
RESPONSES = {
    "right": lambda d: ss.Surv(d.time, d.event),
    "interval": lambda d: ss.Surv(d.t1.where(d.t1 > 3).fillna(d.t1.where(d.t2.isna())), d.t2, type="interval2"),
    "entry": lambda d: ss.Surv(d.start, d.time, d.event),
    "causes": lambda d: ss.Surv(d.time, d.cause),
}
# Buckley and James's loss imputes afresh at each call, and its gradient holds those imputations fixed.
ESTIMATING_EQUATIONS = {"buckley-james"}
# Its value is linear between the points of a grid, eight to a unit of score, while its gradient is the smooth one.
TOLERANCES = {"survboost cindex": 0.05}


def rows_of(response, tied, stratified):
    data = simulated(N, tied=tied)
    strata = Factor(np.arange(N) % 2, ("even", "odd")) if stratified else None
    return outcome_rows(RESPONSES[response](data), np.random.default_rng(0).uniform(0.5, 2, N), strata)


def of_spec(spec, rows):
    """A function from rows to their loss, and a usual score and step in each of a row's scores."""
    if isinstance(spec, BoostingLossSpec):
        head = spec.head.boosted_scores(spec.name, rows).head
    else:
        breaks = {"breaks": np.array([3.0, 7, 15, 200])} if "breaks" in spec.options else {}
        head = spec.head.make(spec.name, rows, **breaks)
    start = head.start(rows)
    return head.loss, start, head.units(rows, start)


def of_one_score(make, rows):
    def loss_of(some):
        loss = make(some.y, None if some.strata is None else some.strata.codes, some.weights)

        def evaluate(scores):
            value, gradient, *_ = loss(scores[0])
            return value, gradient[None]

        return evaluate

    return loss_of, np.zeros(1), np.ones(1)


def gehan(y, strata, weights):
    return lambda scores: GehanLoss(np.log(y.time), y.event, weights).at(scores).evaluate(0.3)


def profiled(y, strata, weights, odds):
    loss = TransformationLoss(y, strata, weights, odds)
    return lambda scores: attrgetter("value", "gradient")(loss.evaluate(scores))


ONE_SCORE = {
    "cox, breslow": (partial(CoxLoss, ties="breslow"), ["right", "entry", "strata"]),
    "cox, exact": (lambda y, strata, weights: CoxLoss(y, strata, None, "exact"), ["right", "entry", "strata"]),
    "fine-gray": (lambda y, strata, weights: FineGrayLoss(y, 1, strata, weights), ["causes", "strata"]),
    "gehan": (gehan, ["right"]),
    "pair hinge": (
        lambda y, strata, weights: PairHinge(y, weights, strata, ThreadPool(1)),
        ["right", "entry", "strata"],
    ),
    "interval cox": (partial(profiled, odds=False), ["right", "interval", "entry", "strata"]),
    "proportional odds": (partial(profiled, odds=True), ["right", "interval", "entry", "strata"]),
}
LOSSES = {name: (partial(of_one_score, make), takes) for name, (make, takes) in ONE_SCORE.items()}
for learner, table in (("survnet", NetworkLossSpec.table), ("survboost", BoostingLossSpec.table)):
    for name, spec in table.items():
        if name not in ESTIMATING_EQUATIONS:
            LOSSES[f"{learner} {name}"] = (partial(of_spec, spec), {"right", *spec.takes})
CASES = [(name, response) for name, (_, takes) in LOSSES.items() for response in RESPONSES if response in takes]


def test_every_response_is_tried():
    assert {response for name, response in CASES if name == "survnet mtlr"} == set(RESPONSES)


@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize(("name", "response"), CASES)
def test_the_gradient_is_the_derivative_in_any_order_of_rows(name, response, tied):
    prepare, takes = LOSSES[name]
    rows = rows_of(response, tied, "strata" in takes)
    loss_of, start, units = prepare(rows)
    random = np.random.default_rng(1)
    scores = start[:, None] + 0.2 * units[:, None] * random.normal(size=(len(start), N))
    loss = loss_of(rows)
    value, gradient = loss(scores)
    assert np.abs(gradient).max() > 0
    for direction in units[:, None] * random.normal(size=(3, *scores.shape)):
        slope = (loss(scores + STEP * direction)[0] - loss(scores - STEP * direction)[0]) / (2 * STEP)
        assert slope == pytest.approx(
            (gradient * direction).sum(), rel=TOLERANCES.get(name, 1e-4), abs=1e-7 * abs(value)
        )

    order = random.permutation(N)
    shuffled_value, shuffled_gradient = loss_of(rows.take(order))(np.ascontiguousarray(scores[:, order]))
    assert shuffled_value == pytest.approx(value, rel=1e-9)
    assert_allclose(shuffled_gradient, gradient[:, order], atol=1e-6 * np.abs(gradient).max())
