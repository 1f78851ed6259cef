import numpy as np
import pytest
from panel_data import censored, subjects
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, StratifiedKFold, TimeSeriesSplit

import survstat as ss

F = "Surv(time, event) ~ x"
DATA = censored(subjects(240))[["time", "event", "x"]].assign(site=np.arange(240) % 3)


def run(data=DATA, formula=F, **options):
    return ss.cross_validate(ss.coxph, formula, data, keep_fits=True, times=[1, 3], **options)


@pytest.mark.parametrize("kind", [lambda data: data, lambda data: data.to_dict("list")])
def test_positions_are_those_of_the_data_and_training_is_not_the_complement(kind):
    data = DATA.assign(x=DATA.x.mask(DATA.index % 7 == 0))
    result = run(kind(data), folds=TimeSeriesSplit(3))
    for k, (train, test) in enumerate(TimeSeriesSplit(3).split(data)):
        fit = ss.coxph(F, data.iloc[train])
        np.testing.assert_allclose(result.fits[k].coef, fit.coef)
        assert result.folds[k].tolist() == test[test % 7 != 0].tolist()
        want = ss.integrated_brier(fit, data.iloc[test], [1, 3])
        assert result.scores["integrated_brier"][0, k] == pytest.approx(want)


@pytest.mark.filterwarnings("ignore:the standard errors rest on")
def test_labels_pairs_and_group_splitters_agree():
    want = run(formula="Surv(time, event) ~ .", folds="site")
    assert want.fit.terms == ["x"]
    masks = [(DATA.site != k, DATA.site == k) for k in range(3)]
    for options in (
        {"folds": np.array(["a", "b", "c"])[DATA.site]},
        {"folds": masks},
        {"folds": iter(masks)},
        {"folds": LeaveOneGroupOut(), "groups": "site"},
        {"folds": LeaveOneGroupOut(), "formula": f"{F} + cluster(site)"},
    ):
        np.testing.assert_allclose(run(**options).scores, want.scores)


@pytest.mark.filterwarnings("ignore:the standard errors rest on")
def test_a_splitter_stratifies_by_status_and_is_not_given_groups_that_it_would_ignore():
    result = run(formula=f"{F} + cluster(site)", folds=StratifiedKFold(4))
    assert np.ptp([DATA.event[fold].sum() for fold in result.folds]) <= 1


def test_a_number_of_folds_and_the_best_candidates_fits():
    result = run(grid={"ridge": [1e4, 0]}, folds=3)
    assert result.scores.equals(run(grid={"ridge": [1e4, 0]}, nfolds=3).scores)
    assert [(fit.n, fit.ridge) for fit in result.fits] == [(160, 0)] * 3
    assert ss.cross_validate(ss.coxph, F, DATA).fits is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"folds": 3, "nfolds": 3}, "not both"),
        ({"folds": 1}, "folds must be a whole number"),
        ({"folds": np.zeros(240)}, "same label"),
        ({"folds": [0, 1]}, "folds has 2 values"),
        ({"folds": [([0, 1, 2], [2, 3])]}, "tests on row 2"),
        ({"folds": [([0, 1], [240])]}, "from 0 to 239"),
        ({"folds": KFold(3), "groups": "site"}, "one of groups"),
        ({"folds": GroupKFold(3)}, "groups"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(ss.InputError, match=words):
        run(**options)
