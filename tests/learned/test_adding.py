"""A loss is added by one head, and a family by one line of a table."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose

import survstat as ss
from survstat._util.arguments import number
from survstat.learners.heads import (
    BoostingLossSpec,
    Head,
    LogTimeHead,
    LossHead,
    NetworkLossSpec,
    ParametricHead,
    case_weights,
)
from survstat.learners.heads.parametric import family_spec
from survstat.models.survreg.families import FAMILIES, Listing
from survstat.models.survreg.settings import Settings

F = "Surv(time, status) ~ karno + age"


@pytest.fixture(autouse=True)
def _tables_are_put_back(monkeypatch):
    for owner, name in ((Head, "_kinds"), (BoostingLossSpec, "table"), (NetworkLossSpec, "table")):
        monkeypatch.setattr(owner, name, dict(getattr(owner, name)))


@pytest.fixture
def toy():
    @dataclass(frozen=True, eq=False, kw_only=True)
    class ToyHead(LogTimeHead, LossHead):
        """Squared errors in log time. A censored row counts only while its score is below its time."""

        kind: ClassVar = "toy"
        specs: ClassVar = (
            BoostingLossSpec("toy", "one-sided squares", "log time ratios"),
            NetworkLossSpec("toy", "one-sided squares", options=("sigma",), defaults={"hidden": (3,), "ensemble": 1}),
        )

        sigma: float = 1.0

        def start(self, rows):
            return np.log(rows.y.time).mean(keepdims=True)

        def loss(self, rows):
            def evaluate(scores):
                errors = (scores - np.log(rows.y.time)) / self.sigma
                errors = np.where(rows.y.event, errors, errors.clip(max=0))
                return float(case_weights(rows) @ errors[0] ** 2) / 2, case_weights(rows) * errors / self.sigma

            return evaluate


def check_saved(fit, data, path):
    fit.save(path / "model")
    loaded = ss.load(path / "model")
    assert_allclose(loaded.curves(data).survival([30, 200]), fit.curves(data).survival([30, 200]))
    assert str(loaded.summary()) == str(fit.summary())


@pytest.mark.parametrize("learner", ["tree", "linear"])
def test_a_new_head_is_boosted(toy, veteran, tmp_path, learner):
    fit = ss.survboost(F, veteran, "toy", learner, nfolds=2)
    assert fit.concordance.c > 0.68 and "one-sided squares" in str(fit.summary())
    check_saved(fit, veteran, tmp_path)
    with pytest.raises(ss.InputError, match="loss='toy' does not support delayed entry"):
        ss.survboost("Surv(time / 2, time, status) ~ age", veteran, "toy")


def test_a_boosted_head_reaches_its_optimum(toy, veteran):
    fit = ss.survboost("Surv(time) ~ karno", veteran, "toy", "linear", mandatory="karno", n_rounds=0)
    assert_allclose(fit.coef, np.polyfit(veteran.karno, np.log(veteran.time), 1)[0], 1e-6)


def test_a_new_head_is_a_networks_loss(toy, veteran, tmp_path):
    pytest.importorskip("torch")
    fit = ss.survnet(F, veteran, "toy", sigma=2, learning_rate=0.05, epochs=15, validation=0)
    assert fit.concordance.c > 0.68 and "one-sided squares" in str(fit.summary())
    assert "hidden layer of 3" in str(fit.summary()) and fit._head.sigma == 2
    check_saved(fit, veteran, tmp_path)
    with pytest.raises(ss.InputError, match="sigma is for loss='deephit' or 'toy', not 'cox'"):
        ss.survnet(F, veteran, "cox", sigma=2)


class Halfway(Settings):
    arguments = ("parms",)

    def read(self, given, y):
        return self.check({"cut": given["parms"] or np.median(y.time)})

    def check(self, settings):
        return {"cut": number("parms", settings["cut"], least=0)}

    def facts(self, settings):
        return {"Cut": f"{settings['cut']:g}"}


def test_a_new_family_with_settings(monkeypatch, veteran, tmp_path):
    pieces = FAMILIES["piecewise"].make
    line = Listing(lambda cut: replace(pieces(np.array([cut])), title="Two pieces"), Halfway())
    monkeypatch.setitem(FAMILIES, "two", line)
    fit = ss.survreg(F, veteran, dist="two", parms=100)
    assert_allclose(fit.loglik, ss.survreg(F, veteran, dist="piecewise", breaks=[100]).loglik)
    assert "Cut:" in str(fit.summary())
    check_saved(fit, veteran, tmp_path)

    pytest.importorskip("torch")
    family_spec("two").register(ParametricHead)  # as importing the heads does for each line
    network = ss.survnet(F, veteran, "two", parms=100, hidden=(), shared_shape=True, epochs=1)
    assert_allclose(network.curves(veteran).survival([200]), fit.curves(veteran).survival([200]), atol=1e-4)
    check_saved(network, veteran, tmp_path)
