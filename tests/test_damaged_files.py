"""A saved model with any one part changed is refused by name, or else opens as a model that can be used."""

import json
import os
import random
import warnings
from pathlib import Path

import numpy as np
import pytest
from test_saving import newdata_of

import survstat as ss
from survstat.results import archive

SAMPLES = sorted((Path(__file__).parent / "saved").glob("*.survstat"))
TRIALS = int(os.environ.get("SURVSTAT_FUZZ", 25))  # for each sample
VALUES = [None, True, -1, 0, 1, 2, 0.5, 10**9, 10**400, 1e308, -1e308, "", "x", [], [[]], [None], ["x"], {}, {"x": 1}]


def places(value):
    """Every (container, key) in a JSON value."""
    for key in value if isinstance(value, dict) else range(min(len(value), 3)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damage(document, arrays, choose):
    if arrays and choose([True, False]):
        name = choose(sorted(arrays))
        array = arrays[name]
        changes = [
            array.ravel()[:-1],
            array.ravel()[::-1].reshape(array.shape),
            array[None],
            array.T,
            array[:0],
            -array,
        ]
        for value in (-1, 0, 0.5, 1e9, 1e300, np.nan, np.inf, -np.inf) * (array.size > 0):
            changes.append(array.copy())
            with np.errstate(all="ignore"):
                changes[-1].flat[choose([0, -1, choose(range(array.size))])] = np.array(value).astype(array.dtype)
        arrays[name] = choose(changes).copy()
        return f"{name} = {arrays[name]}"
    container, key = choose(list(places(choose([document, document["fit"] or document]))))
    container[key] = choose(VALUES)
    if choose(range(8)) == 0:
        return f"without {key}: {container.pop(key)}"
    return f"{key} = {container[key]}"


def use(fit, want):
    new = newdata_of(want)
    if "risk" in want:  # a model that has no curves
        fit.predict(new, type="risk"), str(fit), str(fit.summary())
        return
    curves = fit.curves(new)
    assert curves.survival(want["times"]).shape == (len(curves), len(want["times"]))
    curves.median(), curves.mean(), fit.predict(new, type="risk"), fit.predict(new), str(fit), str(fit.summary())
    for name in ("region_risks", "forecast", "embed"):
        if hasattr(fit, name):
            getattr(fit, name)(new)
    if fit.kind == "deepgp" or getattr(fit, "edf", None):
        curves.bands(want["times"])


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_damage_is_refused_or_harmless(sample, monkeypatch):
    want, choose, faults = json.loads(sample.with_suffix(".json").read_text()), random.Random(0).choice, {}
    read, refused = archive.read, 0
    for _ in range(TRIALS):
        document, arrays = read(sample)
        change = damage(document, arrays, choose)
        monkeypatch.setattr(archive, "read", lambda path, parts=(document, arrays): parts)
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                use(ss.load(sample), want)
            except ss.InputError:
                refused += 1
            except Exception as error:
                faults[f"{type(error).__name__}: {error}"[:80]] = change[:100]
    assert not faults and refused > 0, "\n".join(map(str, faults.items()))
