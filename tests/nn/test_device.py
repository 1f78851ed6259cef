"""PyTorch's default device. Any tensor that strays onto "meta" has no values, and so fails."""

from dataclasses import replace

import pytest
import torch
from contract_models import MODELS
from numpy.testing import assert_array_equal

import survstat as ss
from survstat.nn.training.runtime import device_of

NETWORKS = [model for model in MODELS if model.fitter in ss.nn.__all__]


@pytest.mark.parametrize("model", NETWORKS, ids=lambda model: model.name)
def test_another_default_device_changes_nothing_on_the_cpu(model, tmp_path):
    model = replace(model, options=model.options | {"epochs": 2})
    data = model.data(100)
    truth = model.estimates(model.fit(data))
    with torch.device("meta"):
        fit = model.fit(data, device="cpu")
        assert_array_equal(model.estimates(fit), truth)
        assert model.estimates(model.reopened(fit, tmp_path / "fit")) == pytest.approx(truth, rel=1e-12)
        assert torch.get_default_device().type == "meta"


@pytest.mark.parametrize("own", [False, True])
def test_linear_and_own_networks(veteran, own):
    options = {"network": torch.nn.Linear(2, 3), "epochs": 2} if own else {"hidden": (), "loss": "cox"}
    truth = ss.survnet("Surv(time, status) ~ age + karno", veteran, **options).predict(veteran, "risk")
    with torch.device("meta"):
        fit = ss.survnet("Surv(time, status) ~ age + karno", veteran, **options)
        assert_array_equal(fit.predict(veteran, "risk"), truth)


def test_training_goes_to_the_default_device(monkeypatch):
    asked = []

    def zeros(size, device):
        asked.append(device)
        return torch.ones(size)

    monkeypatch.setattr(torch, "get_default_device", lambda: torch.device("cuda", 1))
    monkeypatch.setattr(torch, "zeros", zeros)
    device_of(None)
    assert asked == [torch.device("cuda", 1)]
