"""The contract where times are whole months, so that events, censorings and entries tie, for every response."""

from dataclasses import replace

import pytest
from contract_models import MODELS, in_unit, shuffled, simulated
from contract_support import FEATURES, change_for, features_of
from numpy.testing import assert_allclose

import survstat as ss

N = 150
UNIT = 365.25 / 12 / 7  # which no float holds exactly
RESPONSES = [name for name, (_, change, _) in FEATURES.items() if "response" in change]


def brief(model):
    """The model with less training. Nothing here needs it to have learnt, and a fault shows in the first epoch."""
    return replace(model, options=model.options | model.if_taken(epochs=2))


BRIEF = [brief(model) for model in MODELS]


def calls_of(model):
    """Right censoring with all the specials that the model takes, then each other response. All are weighted."""
    changes = {name: change_for(model, name) for name in features_of(model)}
    calls = {"specials": {"more": "".join(change.get("more", "") for change in changes.values())}}
    calls |= {name: changes[name] for name in RESPONSES if name in changes}
    return [
        pytest.param(model, call | changes.get("weights", {}), id=f"{model.name}-{name}")
        for name, call in calls.items()
    ]


def check_order_unit_and_saving(model, fit, data, path, **call):
    other = model.fit(shuffled(in_unit(data, UNIT)), **call)
    assert_allclose(model.estimates(other, unit=UNIT), model.estimates(fit), atol=model.tolerance)
    assert_allclose(model.estimates(model.reopened(fit, path)), model.estimates(fit), rtol=1e-12)


@pytest.mark.parametrize("model", BRIEF, ids=lambda model: model.name)
def test_right_censoring_from_time_0(model, tmp_path):
    data = model.inputs(simulated(N, tied=True).assign(time=lambda d: d.time - 1))
    assert set(data.event[data.time == 0]) == {0, 1}
    try:
        fit = model.fit(data)
    except ss.InputError as error:
        assert "needs times above 0" in str(error)
        fit = model.fit(data := model.data(N, tied=True))
    check_order_unit_and_saving(model, fit, data, tmp_path / "fit")


@pytest.mark.parametrize(("model", "call"), [case for model in BRIEF for case in calls_of(model)])
def test_every_other_call(model, call, tmp_path):
    data = model.data(N, tied=True)
    check_order_unit_and_saving(model, model.fit(data, **call), data, tmp_path / "fit", **call)


@pytest.mark.parametrize(("model", "call"), [case for model in MODELS if model.counts for case in calls_of(model)])
@pytest.mark.filterwarnings("ignore:.* rows start just when another ends")  # by chance, on so coarse a grid
def test_whole_weights_are_repeated_rows(model, call):
    data = model.data(N, tied=True)
    if "type=" not in call.get("response", ""):  # Efron's approximation counts the tied rows, as in R
        call = call | model.if_taken(ties="breslow")
    repeated = model.fit(data.loc[data.index.repeat(data.w)], **call | {"weights": None})
    read = getattr(model, model.counts)
    assert_allclose(read(model.fit(data, **call)), read(repeated), atol=model.tolerance)
