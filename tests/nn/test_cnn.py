"""survcnn: it learns from images and covariates, reads them lazily, and keeps patients whole."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from test_saving import rewrite

import survstat as ss
from survstat.nn import Checkpoint, simulate_slides, survcnn
from survstat.nn.cnn.patches import pool

F = "Surv(time, status) ~ marker"
QUICK = {"images": "regions", "backbone": (4,), "patch": 8, "epochs": 2, "samples": 3, "average": 2, "verbose": None}


def quick(formula, data, **options):
    return survcnn(formula, data, **QUICK | options)


def risk(fit, data=None):
    return fit.predict(data, "risk").to_numpy()


@pytest.fixture(scope="module")
def slides():
    return simulate_slides(40, 12)


@pytest.fixture(scope="module")
def fit(slides):
    return quick(F, slides)


@pytest.fixture(scope="module")
def by_region(slides):
    return slides.rename_axis("id").explode("regions").reset_index()


def test_it_learns_from_images_and_covariates_help():
    train, test = simulate_slides(300, 24), simulate_slides(300, 24, seed=1)
    options = {"backbone": (8,), "patch": 16, "epochs": 20, "samples": 5, "learning_rate": 0.01}
    alone, joined = (quick(formula, train, **options) for formula in ("Surv(time, status) ~ 1", F))
    y, risks = ss.Surv(test.time, test.status), risk(joined, test)
    best = [ss.concordance(y, truth).c for truth in (test.grade, test.grade + 1.5 * test.marker)]
    assert ss.concordance(alone, test).c > best[0] - 0.04
    assert ss.concordance(y, risks).c > max(best[0], best[1] - 0.04)
    needed = ss.coxph("Surv(time, status) ~ r", test.assign(r=risks)).coef.iloc[0]
    assert abs(needed - 1) < abs(needed * joined.slope - 1)  # the slope has brought the risks nearer to calibration
    truth = np.exp(-np.outer(np.exp(test.grade + 1.5 * test.marker), [0.1, 0.5, 1]))
    overall = ss.survfit("Surv(time, status) ~ 1", train)
    errors = [np.abs(model.curves(test).survival([100, 500, 1000]) - truth).mean() for model in (joined, overall)]
    assert errors[0] < errors[1] / 2


def test_pooling():
    risks, patients = np.array([1.0, 5, 3, 7, 2, 9]), np.array([0, 0, 0, 2, 3, 3])
    for how, want in {"second": (3, 2), "max": (5, 9), "median": (3, 5.5), "mean": (3, 5.5)}.items():
        assert_array_equal(pool(risks, patients, 4, how), [want[0], np.nan, 7, want[1]])


def test_a_risk_is_the_second_highest_of_the_regions(fit, slides):
    table = fit.region_risks(slides)
    assert len(table) == fit.n_regions and (table.lowest < table.highest).all()
    assert_allclose(risk(fit, slides), table.risk.groupby(level=0).agg(lambda r: np.sort(r)[-2:][0]))
    assert_allclose(risk(fit, slides[::-1])[::-1], risk(fit), atol=1e-6)


def test_the_baseline_is_that_of_the_pooled_risks(slides):
    data = slides.assign(w=1 + np.arange(40) % 3, site=np.arange(40) % 2, entry=slides.time / 3)
    left = "Surv(entry, time, status) ~ strata(site) + "
    fit = quick(left + "offset(grade)", data, weights="w")
    data["r"], times = risk(fit, data), [100, 400, 900]
    cox = ss.coxph(left + "offset(r)", data, weights="w")
    assert_allclose(fit.curves(data).survival(times), cox.curves(data).survival(times), atol=1e-5)
    assert np.abs(data.r - data.grade).max() < 0.5


def test_arrays_files_and_functions_give_the_same_model(slides, tmp_path):
    stack = np.array([np.dstack([r[0], -r[0], r[0].T]) * 40 + 128 for r in slides.regions]).astype(np.uint8)
    for k, image in enumerate(stack):
        Image.fromarray(image).save(tmp_path / f"{k}.png")
        np.save(tmp_path / f"{k}.npy", image)
    columns = dict(slides[["time", "status", "marker"]])
    want = risk(quick(F, columns | {"regions": stack}))
    for regions, read in (
        ([str(tmp_path / f"{k}.png") for k in range(40)], None),
        ([[tmp_path / f"{k}.npy"] for k in range(40)], None),
        (np.arange(40), stack.__getitem__),
        (np.arange(40), lambda k: tmp_path / f"{k}.png"),
        (torch.from_numpy(stack), None),
    ):
        assert_array_equal(risk(quick(F, columns | {"regions": regions}, read=read)), want)
    frame = pl.DataFrame(columns | {"regions": stack})
    fit = quick(F, frame)
    assert_array_equal(risk(fit), want)
    assert_allclose(risk(fit, frame[:2].with_columns(pl.col("regions").shift(-1)))[1], np.nan)


SCALES = {
    "8 bits": lambda image: (255 * image).astype(np.uint8),
    "12 bits": lambda image: (4095 * image).astype(np.uint16),
    "0 to 1": lambda image: image,
}


@pytest.mark.parametrize("trained", SCALES)
def test_images_on_another_scale_are_refused(slides, trained, tmp_path):
    unit = np.random.default_rng(0).random((40, 12, 12))
    own = SCALES[trained](unit)
    quick(F, slides.assign(regions=list(own))).save(tmp_path / "fit")
    fit = ss.load(tmp_path / "fit")
    alike = [own[0].astype(float), own[0].astype(np.int64), 0 * unit[0], SCALES[trained](unit[0] / 100)]
    assert np.isfinite(risk(fit, slides[:4].assign(regions=alike))).all()
    for other in (SCALES[name](unit) for name in SCALES if name != trained):
        with pytest.raises(ss.InputError, match=r"row 1 .*put it on their scale"):
            fit.predict(slides[:2].assign(regions=[own[0], other[1]]))
        with pytest.raises(ss.InputError, match="one scale"):
            quick(F, slides.assign(regions=[*own[:30], *other[30:]]))


def test_a_tiff_may_be_a_pyramid_but_not_a_stack(fit, slides, tmp_path):
    page, paths = Image.fromarray(slides.regions[0][0]), [tmp_path / "pyramid.tif", tmp_path / "stack.tif"]
    for path, second in zip(paths, (page.resize((6, 6)), page), strict=True):
        page.save(path, save_all=True, append_images=[second])
    first, again = risk(fit, {"marker": [0, 0], "regions": [slides.regions[0][0], paths[0]]})
    assert first == pytest.approx(again)
    with pytest.raises(ss.InputError, match="2 pages"):
        fit.predict({"marker": [0], "regions": paths[1:]})


def test_the_default_patch_fits_every_region(slides):
    for small in range(4):  # whether it is trained on or held out
        regions = [np.eye(9 if k == small else 12) for k in range(4)]
        assert quick(F, slides[:4].assign(regions=regions, status=1), patch=None, validation=0.5).patch == (9, 9)


def test_only_patches_are_read(slides):
    class Vast:
        shape = (10**6, 10**6)

        def __getitem__(self, window):
            assert [side.stop - side.start for side in window] == [8, 8]
            return np.full((8, 8), window[0].start)

    assert np.isfinite(risk(quick(F, slides.assign(regions=range(40)), read=lambda _: Vast()))).all()


def test_rows_of_a_cluster_are_one_patient(fit, slides, by_region):
    long = quick("Surv(time, status) ~ . - grade + cluster(id)", by_region)
    assert (long.n, long.terms) == (40, ["marker"])
    assert_array_equal(risk(long), risk(fit))
    assert_allclose(risk(long, by_region), risk(fit, slides)[by_region.id])
    pd.testing.assert_series_equal(ss.evaluate(long, by_region), ss.evaluate(fit, slides))
    with pytest.raises(ss.InputError, match=r"cluster\(id\)"):
        long.predict(by_region.drop(columns="id"))
    with pytest.raises(ss.InputError, match="differ in outcome"):
        quick(F + " + cluster(id)", by_region.assign(time=np.arange(len(by_region)) + 1))


def test_no_region_of_a_held_out_patient_is_trained_on(by_region):
    seen = {True: set(), False: set()}

    class Spy(torch.nn.Module):
        def forward(self, patches):
            seen[self.training] |= set(patches[:, 0, 0, 0].tolist())
            return patches

    def before_the_final_scoring(epoch):
        if epoch.number == 5:
            assert (len(seen[True]), len(seen[False] - {0} - seen[True]), seen[True] & seen[False]) == (32, 8, set())

    data = by_region.assign(regions=[np.full((8, 8), k**2) for k in by_region.id])
    options = {"backbone": Spy(), "augment": False, "epochs": 5, "callbacks": before_the_final_scoring}
    assert len(quick(F + " + cluster(id)", data, **options).history) == 5


def test_the_seed_matters(fit, slides):
    assert not np.allclose(risk(quick(F, slides, seed=1)), risk(fit))


def test_the_order_of_tied_patients_and_of_their_regions_does_not_matter(by_region):
    data, formula = by_region.assign(time=np.ceil(by_region.time / 500)), "Surv(time, status) ~ cluster(id)"
    before = data.copy()
    shuffled = data.assign(id=-data.id).sample(frac=1, random_state=0).set_axis([0] * len(data))
    assert_allclose(risk(quick(formula, shuffled), data), risk(quick(formula, data), data), atol=1e-5)
    assert data.drop(columns="regions").equals(before.drop(columns="regions"))


def test_missing_images_and_covariates(slides):
    data = slides.assign(regions=[None, [], *slides.regions[2:]], marker=slides.marker.mask(slides.index == 2))
    fit = quick(F, data)
    assert (fit.n, fit.counts.missing) == (37, 3)
    assert_array_equal(np.isnan(fit.curves(data).survival(100)[:, 0]), np.arange(40) < 3)
    assert np.isnan(risk(fit, data[:3])).all() and ss.evaluate(fit, data).attrs["n"] == 37


def test_the_usual_tools(fit, slides, by_region):
    assert "second highest" in str(fit.summary()) and fit.plot().lines and len(fit.plot_risk_map(slides, 3).images) == 2
    assert set(ss.permutation_importance(fit, slides, n_repeats=1).table.index) == {"regions", "marker"}
    options = {name: value for name, value in QUICK.items() if name != "verbose"}
    search = ss.cross_validate(survcnn, F + " + cluster(id)", by_region, nfolds=2, refit=False, **options)
    assert np.isfinite(search.table["concordance"]).all()


def test_importance_scores_all_the_regions_of_a_patient(by_region):
    data = by_region.assign(constant=1.0)
    fit = quick(F + " + offset(constant) + cluster(id)", data)
    importance = ss.permutation_importance(fit, data, "anlp", n_repeats=1).table.importance
    assert set(importance.index) == {"regions", "marker", "constant"} and importance["constant"] == 0


def test_the_bootstrap_counts_a_patient_as_often_as_they_are_drawn(by_region):
    fits, data = [], by_region.drop(columns="grade").assign(w=2)

    def fitter(formula, data, **options):
        fits.append(quick(formula, data, epochs=1, **options))
        return fits[-1]

    ss.bootstrap_curves(
        fitter, "Surv(time, status) ~ . + cluster(id)", data, data[:1], 2, weights="w", images="regions"
    )
    assert [(fit.counts.total_weight, fit.terms) for fit in fits] == [(80, ["marker"])] * 3 and fits[-1].n < 40


def test_damaged_files(fit, tmp_path):
    path = tmp_path / "fit"
    for damage in ({"features": 10**9}, {"patch": [0, 8]}, {"slope": None}, {"sizes": {"blocks": [[8192] * 99]}}):
        fit.save(path)
        rewrite(path, lambda document, damage=damage: document["fit"].update(damage))
        with pytest.raises(ss.ModelFileError):
            ss.load(path)


def test_ones_own_backbone_and_reader_are_passed_again(slides, tmp_path):
    def backbone(width=3):
        return torch.nn.Sequential(torch.nn.Conv2d(1, width, 3), torch.nn.Flatten())

    module, read, data = backbone(), lambda k: slides.regions[k][0], slides.assign(regions=range(40))
    before = module[0].weight.clone()
    fit = quick(F, data, backbone=module, read=read, callbacks=Checkpoint(tmp_path / "epoch{epoch}", 1))
    fit.save(path := tmp_path / "fit")
    assert torch.equal(before, module[0].weight) and ss.load(tmp_path / "epoch1", network=module).best_epoch == 1
    assert_array_equal(risk(ss.load(path, network=backbone()).with_reader(read), data), risk(fit, data))
    with pytest.raises(ss.InputError, match="with_reader"):
        ss.load(path, network=backbone()).predict(data)
    for network in (None, backbone(4)):
        with pytest.raises(ss.ModelFileError, match="layers"):
            ss.load(path, network=network)


@pytest.mark.parametrize(
    ("first", "options", "message"),
    [
        ("absent.png", {}, r"row 0 \(absent.png\) is not a file"),
        (__file__, {}, "row 0 .* cannot be read"),
        (7, {}, "row 0 is int"),
        (np.zeros((4, 12)), {}, "row 0 is 4 x 12 x 1"),
        (np.zeros((12, 12, 3)), {}, "channel"),
        (np.zeros((3, 12, 16)), {}, "channels must come last"),
        (np.zeros((9, 12, 12)), {}, "several regions must be a list"),
        (np.full((12, 12), np.nan), {}, "row 0 has pixels"),
        (None, {"images": np.zeros((40, 8, 8))}, "name of a column"),
        (None, {"images": "region"}, "did you mean"),
        (None, {"backbone": torch.nn.Conv2d(3, 4, 3)}, "backbone must map"),
        *((None, {name: "bad"}, name) for name in ("backbone", "aggregate", "augment", "patch", "read", "average")),
    ],
)
def test_refusals(slides, first, options, message):
    with pytest.raises(ss.InputError, match=message):
        quick(F, slides.assign(regions=[first, *slides.regions[1:]]), **options)
