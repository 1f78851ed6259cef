"""Each fitter honours an option or refuses it by name, and the manual's table says which."""

import pytest
from contract_models import EVERY_MODEL, MODELS
from contract_support import published_rows, row_of


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_the_table_is_right(model):
    assert row_of(model) in published_rows(), "run `python tests/contract_support.py`"


def test_the_table_has_no_other_rows():
    assert len(published_rows()) == len(EVERY_MODEL)
