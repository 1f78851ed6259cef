"""Every fit compares two rows, and finds the effect that is there."""

import pytest
from contract_models import MODELS

# The last two read more than the formula's variables: images, and a user's history.
COMPARABLE = [model for model in MODELS if model.has_curves and model.fitter not in ("survcnn", "survrnn")]
ONE_OF_EACH = list({(type(model), model.fitter, model.right): model for model in reversed(COMPARABLE)}.values())


@pytest.mark.parametrize("model", ONE_OF_EACH, ids=lambda model: model.name)
def test_the_riskier_level_has_the_higher_hazard(model):
    data = model.data()
    table = model.fit(data).contrast({"g": ["q", "r"]}, {"g": "r"}, data, n_boot=0)
    sign = -1 if table.attrs["ratio_name"].startswith("time ratio") else 1
    assert (sign * table.loc[[0], "estimate"] > 0).all() and (table.loc[[1], "ratio"] == 1).all()
