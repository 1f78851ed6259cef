"""Models of competing risks, scored by the same calls as any other."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

F = "Surv(etime, cause) ~ age + sex + mspike"
DATA = ss.datasets.load("mgus2").astype({"cause": pd.CategoricalDtype(["censor", "pcm", "death"])}).dropna()
TRAIN, TEST = DATA[::2], DATA[1::2]


@pytest.fixture(scope="module")
def fits():
    return {"Fine-Gray": ss.crr(F, TRAIN, cause="death"), "Cox": ss.coxph(F, TRAIN), "MTLR": ss.mtlr(F, TRAIN, C1=0.1)}


def test_every_model_beats_aalen_johansen(fits):
    result = ss.compare(fits, TEST, cause="death", reference="Aalen-Johansen", n_boot=40)
    assert (result.table.xs("integrated_brier")["difference_upper"][list(fits)] < 0).all()
    assert (result.scores.loc[list(fits), ["concordance", "auc"]] > 0.64).all(axis=None)
    with pytest.raises(ss.InputError, match="cause="):
        ss.compare(fits, TEST)


def test_fine_gray_is_scored_on_its_own_cause(fits):
    fit = fits["Fine-Gray"]
    scores = ss.evaluate(fit, TEST)
    assert_allclose(scores, ss.evaluate(fit, TEST, cause="death"))
    assert "anlp" in scores.attrs["unsuited"] and ss.concordance(fit).c == ss.concordance(fit, TRAIN).c
    with pytest.raises(ss.InputError, match="death"):
        ss.evaluate(fit, TEST, cause="pcm")


def test_calibration_is_against_aalen_johansen(fits):
    table = ss.calibration(fits["Cox"], TEST, 120, groups=1, cause="pcm").table
    curves = ss.survfit("Surv(etime, cause) ~ 1", TEST).curves(TEST[:1])
    assert_allclose(
        table[["observed", "se"]].T, [curves.incidence(120, "pcm")[0], curves.incidence_std_err(120, "pcm")[0]]
    )
    assert table["lower"][0] < table["predicted"][0] < table["upper"][0]


def test_selection_by_cause(fits):
    for fitter in (ss.crr, ss.coxph):
        assert ss.cross_validate(fitter, F, TRAIN, cause="death", nfolds=3).table["concordance"][0] > 0.62
    assert ss.permutation_importance(fits["Cox"], TEST, cause="pcm", n_repeats=3).table.index[0] == "mspike"
