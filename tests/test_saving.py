"""Saved models: they come back whole, hold no rows, and are refused clearly when damaged."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulation import simulate

import survstat as ss
from survstat.curves.tail import StraightTailCurves
from survstat.results import archive
from survstat.results.archive import VERSION

F = "Surv(time, status) ~ ns(karno, df = 2) + celltype + scale(age)"
SAMPLES = Path(__file__).with_name("saved")


@pytest.fixture
def path(tmp_path, veteran):
    ss.mtlr(F, veteran, nintervals=3).save(tmp_path / "fit.survstat")
    return tmp_path / "fit.survstat"


def rewrite(path, edit=None, members=None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(parts["model.json"])
    if edit:
        edit(document)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in (parts | {"model.json": json.dumps(document)} | (members or {})).items():
            archive.writestr(name, content)


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize("options", [{}, {"normalize": False, "r_compatible": True, "upper": np.inf, "weights": "trt"}])
def test_round_trip(tmp_path, veteran, options):
    fit = ss.mtlr(F, veteran, **options)
    fit.save(tmp_path / "a")
    ss.load(tmp_path / "a").save(str(tmp_path / "b"))
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    for copy in (
        ss.load(tmp_path / "b"),
        pickle.loads(pickle.dumps(fit)),
        pickle.loads(pickle.dumps(ss.load(tmp_path / "b"))),
    ):
        assert (str(copy), str(copy.summary())) == (str(fit), str(fit.summary()))
        for kind in ("survivalcurve", "prob_event", "median_time", "risk"):
            assert copy.predict(veteran, kind).equals(fit.predict(veteran, kind))
        assert copy.plot().lines


def newdata_of(want):
    """The rows beside a sample. JSON holds an image as lists."""
    return pd.DataFrame(want["newdata"]).map(lambda cell: np.array(cell) if isinstance(cell, list) else cell)


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.survstat")), ids=lambda path: path.stem)
def test_files_of_every_format_version_still_open(sample):
    fit, want = ss.load(sample), json.loads(sample.with_suffix(".json").read_text())
    if "risk" in want:  # a model that has no curves
        assert_allclose(fit.predict(newdata_of(want), "risk"), want["risk"], 1e-10)
        assert fit.n == want["n"] and fit.call == want["call"] and fit.summary().as_text()
        return
    curves = fit.curves(newdata_of(want))
    if sample.stem == "mtlr-v1":  # its last time lies past the grid, and its numbers there are those of R's line
        curves = StraightTailCurves(curves._inner)
    assert_allclose(curves.survival(want["times"]), want["survival"], want.get("rtol", 1e-10))
    if "bands" in want:
        assert_allclose(curves.bands(want["times"]), want["bands"], 1e-5)
        assert_allclose(fit.summary().terms["p"], want["p"], 1e-10)
    assert fit.n == want["n"] and fit.call == want["call"] and fit.summary().as_text()


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.survstat")), ids=lambda path: path.stem)
def test_a_loaded_model_saves_the_same_keys_and_arrays(sample, tmp_path):
    ss.load(sample).save(tmp_path / "again")
    want, want_arrays = archive.read(sample)
    got, got_arrays = archive.read(tmp_path / "again")
    for key in ("version", "model", "call", "counts", "converged", "concordance"):
        assert got[key] == want[key], key
    if sample.stem == "survsvm-kernel-v1":  # it has null for tau, for which loading gives the default
        want["fit"]["options"]["tau"] = 0.5
    assert got["fit"] == want["fit"]
    np.testing.assert_equal(got_arrays, want_arrays)
    assert stored_types(tmp_path / "again") == stored_types(sample)


def stored_types(path):
    with np.load(path) as members:
        return {name: members[name].dtype for name in members if name != "model.json"}


def test_no_training_rows_are_saved(tmp_path):
    sizes = []
    for n in (100, 10_000):
        formula, d = simulate(n)
        fit = ss.mtlr(
            formula + " + z", d, [5, 10], weights=np.arange(n) + 1, subset=d["a"] > -9, env={"z": d["a"].abs()}
        )
        fit.save(tmp_path / "fit")
        sizes.append((tmp_path / "fit").stat().st_size)
    assert abs(sizes[1] - sizes[0]) < 100
    loaded = ss.load(tmp_path / "fit")
    for needs_rows in (lambda: loaded.x, lambda: loaded.y, lambda: loaded.response, loaded.predict, loaded.curves):
        with pytest.raises(ss.InputError, match="training rows"):
            needs_rows()


def test_the_users_functions_are_passed_again(tmp_path, veteran):
    env = {"squash": np.tanh, "knee": 60}
    fit = ss.mtlr("Surv(time, status) ~ squash((karno - knee) / 20)", veteran, env=env)
    fit.save(tmp_path / "fit")
    assert ss.load(tmp_path / "fit", env={"squash": np.tanh}).predict(veteran).equals(fit.predict(veteran))
    with pytest.raises(ss.InputError, match="squash"):
        ss.load(tmp_path / "fit").predict(veteran)


def test_a_failed_save_leaves_the_old_file(path, veteran, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*fit\.survstat"):
        ss.mtlr(F, veteran).save(path)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_saving_again_keeps_a_file_private(path):
    path.chmod(0o600)
    ss.load(path).save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_missing_file_or_folder(path):
    with pytest.raises(FileNotFoundError, match="absent"):
        ss.load(path.with_name("absent"))
    with pytest.raises(FileNotFoundError, match="absent"):
        ss.load(path).save(path.with_name("absent") / "fit")


@pytest.mark.parametrize("edit", [lambda d: d.update(version=VERSION + 1), lambda d: d.update(model="future")])
def test_a_newer_file_asks_for_an_upgrade(path, edit):
    rewrite(path, edit)
    with pytest.raises(ss.ModelFileError, match="upgrade survstat"):
        ss.load(path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda p: p.write_bytes(b""),
        lambda p: p.write_bytes(p.read_bytes()[:-200]),
        lambda p: p.write_bytes(pickle.dumps([1])),
        lambda p: rewrite(p, compression=zipfile.ZIP_DEFLATED),
        lambda p: rewrite(p, members={"model.json": "[" * 100_000}),
        lambda p: rewrite(p, members={"weights.npy": npy(np.zeros((2, 2)))}),
        lambda p: rewrite(p, members={"mean.npy": npy(np.array([{}] * 6))}),
        lambda p: rewrite(p, members={"time_points.npy": npy(np.array([3.0, 2, 1, 0]))}),
        lambda p: rewrite(p, members={"sd.npy": npy(np.full(6, np.nan))}),
        lambda p: rewrite(p, lambda d: d.pop("counts")),
        lambda p: rewrite(p, lambda d: d.update(fit=None)),
        lambda p: rewrite(p, lambda d: d["design"].update(formula="Surv(time) ~ __import__('os')")),
    ],
)
def test_a_damaged_file_is_named(path, damage):
    damage(path)
    with pytest.raises(ss.ModelFileError, match=r"fit\.survstat is damaged"):
        ss.load(path)


def test_no_changed_byte_goes_unnoticed(path, veteran):
    content, want = path.read_bytes(), ss.load(path).predict(veteran[:2])
    refused = 0
    for position in range(0, len(content), 7):
        path.write_bytes(content[:position] + bytes([content[position] ^ 0x10]) + content[position + 1 :])
        try:
            assert ss.load(path).predict(veteran[:2]).equals(want)  # a ZIP has fields that carry nothing
        except ss.ModelFileError:
            refused += 1
    assert refused > len(content) / 10


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_saving_to_a_pipe(tmp_path, veteran):
    fit = ss.coxph("Surv(time, status) ~ age", veteran)
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    fit.save(pipe)
    with open(reader, "rb") as stream:
        (tmp_path / "copy").write_bytes(stream.read())
    assert pipe.is_fifo()
    assert ss.load(tmp_path / "copy").coef.equals(fit.coef)
