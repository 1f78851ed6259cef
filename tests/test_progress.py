import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import survstat as ss
from survstat._util import progress

FORMULA = "Surv(time, status) ~ karno + age"


def forest(formula, data, **options):
    return ss.survforest(formula, data, n_trees=3, **options)


def test_a_program_without_a_console(monkeypatch, veteran):
    monkeypatch.setattr(sys, "stderr", None)
    monkeypatch.setattr(sys, "stdout", None)
    assert forest(FORMULA, veteran, verbose=True).n == 137


@pytest.mark.parametrize("where", ["alone", "threads", "executor"])
@pytest.mark.parametrize(
    ("tool", "size"),
    [("cross_validate", {"nfolds": 4}), ("bootstrap_curves", {"n_boot": 20, "newdata": {"karno": [50], "age": [60]}})],
)
def test_none_silences_nested_fits(monkeypatch, capsys, veteran, tool, size, where):
    monkeypatch.setattr(progress, "_DELAY", 0)
    with ThreadPoolExecutor(2) as executor:
        options = {"alone": {"n_jobs": 1}, "threads": {"n_jobs": 2}, "executor": {"executor": executor}}[where]
        getattr(ss, tool)(forest, FORMULA, veteran, verbose=None, **size, **options)
    assert capsys.readouterr().err == ""
    forest(FORMULA, veteran)
    assert "survforest" in capsys.readouterr().err
