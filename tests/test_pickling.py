"""No compiled class has the pickling that Cython would write for it, which crashes on a memoryview that is not set."""

import copy
import pickle
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import survstat as ss
from survstat.losses.cox import CoxLoss

ROOT = Path(ss.__file__).parent


def compiled_classes():
    for path in ROOT.rglob("*.pyx"):
        module = import_module(".".join(path.relative_to(ROOT.parent).with_suffix("").parts))
        yield from (each for each in vars(module).values() if isinstance(each, type))


def test_a_compiled_loss_refuses_to_be_pickled_or_copied():
    risky = [each.__name__ for each in compiled_classes() if "__reduce_cython__" in vars(each)]
    assert not risky, "the extensions were built without setup.py's auto_pickle=False"
    loss = CoxLoss(ss.Surv(np.arange(1.0, 5), np.ones(4)))
    for function in (pickle.dumps, copy.deepcopy):
        with pytest.raises(TypeError, match="cannot pickle"):
            function(loss)
