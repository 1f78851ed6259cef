"""What MTLR prints and draws."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss


@pytest.fixture
def fit(lung):
    return ss.mtlr("Surv(time, status) ~ .", lung)


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_print_has_rs_layout(fit):
    lines = str(fit).splitlines()
    assert lines[0].startswith("Call:") and lines[2] == "Time points:" and lines[5] == "Weights:"
    assert lines[6].split() == list(fit.weight_matrix)
    printed = np.array([line.split() for line in lines[7:]], dtype=float)
    assert_allclose(printed, fit.weight_matrix.reset_index(), rtol=5e-3, atol=1e-5)


def test_summary_gives_the_facts(fit):
    text = str(fit.summary())
    for part in (
        "167 used, 61 dropped",
        "120 events, 47 right-censored",
        f"{fit.loglik:.2f}",
        f"{fit.concordance.c:.3f}",
    ):
        assert part in text
    features = fit.summary().features
    assert features.loc[["sex", "ph.ecog"], "direction"].tolist() == ["later", "earlier"]
    assert_allclose(features["influence"], fit.weight_matrix.abs().sum()[features.index])


def test_summary_counts_each_kind_of_row(visits):
    text = str(ss.mtlr("Surv(t1, t2, type='interval2') ~ .", visits).summary())
    assert "49 events, 63 right-censored, 45 left-censored, 143 interval-censored" in text and "arm = a" in text
    assert "69 with delayed entry" in str(
        ss.mtlr("Surv(start, stop, event) ~ age", ss.datasets.load("heart")).summary()
    )


@pytest.mark.parametrize("normalize", [True, False])
def test_rmst_change_is_that_of_the_predicted_curves(veteran, normalize):
    fit = ss.mtlr("Surv(time, status) ~ karno + age", veteran, normalize=normalize)
    new = {
        "karno": veteran["karno"].mean() + veteran["karno"].std() * np.array([-0.5, 0.5]),
        "age": [veteran["age"].mean()] * 2,
    }
    assert_allclose(
        fit.summary().features.loc["karno", "rmst_change"], np.diff(fit.curves(new).rmst(fit.time_points[-1]))
    )


def test_crossing_curves_are_called_mixed():
    rng = np.random.default_rng(0)
    wide = np.arange(2000) % 2
    fit = ss.mtlr("Surv(t) ~ wide", {"t": 10 + rng.uniform(-1, 1, 2000) * (2 + 6 * wide), "wide": wide}, C1=0.01)
    assert fit.summary().features.loc["wide", "direction"] == "mixed"


@pytest.mark.parametrize(("p", "m"), [(5000, 5), (2, 1000)])
def test_large_fits_print_short(p, m):
    rng = np.random.default_rng(0)
    n = 30 if p > m else 1500
    d = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x").assign(t=rng.exponential(size=n))
    fit = ss.mtlr("Surv(t) ~ .", d, nintervals=m - 1)
    for text in (str(fit), str(fit.summary())):
        assert len(text.splitlines()) < 45 and max(map(len, text.splitlines())) <= 100
    assert len(fit.summary()._repr_html_()) < 6000 and len(fit.summary().features) == p


def test_users_text_stays_text(veteran):
    names = ["<script>a&b", r"_$\frac{$", "[x]^50%~"]
    d = veteran[["time", "status", "karno", "age", "trt"]].set_axis(["time", "status", *names], axis=1)
    fit = ss.mtlr("Surv(time, status) ~ .", d)
    html, latex = fit.summary().as_html(), fit.summary().as_latex()
    assert "<script" not in html and "&lt;script&gt;a&amp;b" in html
    assert r"\_\$\textbackslash{}" in latex and r"50\%\textasciitilde{}" in latex and r"\frac" not in latex
    for ax in (fit.plot(), ss.plotcurves(fit.predict(d[:3].set_axis(names)), range(3))):
        ax.figure.canvas.draw()  # TeX would fail on the second name
        assert len(labels(ax)) == 3


def test_plot_draws_the_most_influential_weights(lung):
    fit = ss.mtlr("Surv(time, status) ~ .", lung, C1=1)
    ax = fit.plot()
    assert labels(ax) == list(fit.influence.nlargest(5).index) and ax.get_xlabel() and ax.get_ylabel()
    assert_allclose(ax.lines[4].get_xydata().T, [fit.time_points, fit.weight_matrix[labels(ax)[-1]]])
    assert len(labels(fit.plot(numfeatures=50))) == 8
    assert labels(fit.plot(featurenames=["age", "Bias"])) == ["age", "Bias"] and labels(
        fit.plot(featurenames="age")
    ) == ["age"]
    with pytest.raises(ss.InputError, match="agee"):
        fit.plot(featurenames=["agee"])


def test_plots_use_the_given_axes(fit, lung):
    cv = ss.mtlr_cv("Surv(time, status) ~ .", lung)
    axes = plt.subplots(3)[1]
    assert [fit.plot(axes[0]), fit.curves().plot(axes[1]), cv.plot(axes[2])] == list(axes) and len(
        plt.get_fignums()
    ) == 1
    assert axes[2].get_xscale() == "log"
    assert_allclose(axes[2].lines[0].get_ydata().astype(float), cv.avg_loss)


def test_cv_plot_shows_a_penalty_of_zero(veteran):
    ax = ss.mtlr_cv("Surv(time, status) ~ karno", veteran, C1_vec=[0, 0.1, 100]).plot()
    assert ax.get_xlim()[0] <= 0


def test_plotcurves(fit, lung):
    table = fit.predict(lung)
    ax = ss.plotcurves(table, [1, 2, 3], color=["red", "green", "blue"], xlim=(0, 400))
    assert labels(ax) == ["1", "2 (missing data)", "3"] and ax.get_xlim() == (0, 400)
    assert_allclose(ax.lines[2].get_ydata(), table[3])
    assert ax.lines[2].get_color() == "blue"
    assert ss.plotcurves(table, range(20)).get_legend() is None
    assert len(labels(ss.plotcurves(table, range(20), remove_legend=False))) == 20


def test_plotcurves_adds_to_a_plot_and_follows_the_tail(fit):
    ax = ss.plotcurves(fit.curves(), 1, xlim=(0, 2000), ax=ss.plotcurves(fit.curves(), 0))
    assert len(labels(ax)) == 2 and ax.lines[0].get_color() != ax.lines[1].get_color()
    assert_allclose(ax.lines[1].get_xydata()[-1], [2000, fit.curves()[1].survival(2000).item()])


@pytest.mark.parametrize(
    "options", [{"index": [500]}, {"index": "a"}, {"color": ["red", "blue"]}, {"xlim": [5]}, {"ax": 3}]
)
def test_bad_plot_arguments_are_named(fit, options):
    with pytest.raises(ss.InputError, match=next(iter(options))):
        ss.plotcurves(fit.predict(), **options)


def test_long_names_keep_their_levels(veteran):
    fit = ss.mtlr("Surv(time, status) ~ .", veteran[["time", "status"]].assign(**{"very " * 30: veteran["celltype"]}))
    for text in (str(fit), str(fit.summary()), " ".join(labels(fit.plot()))):
        assert "smallcell" in text and "squamous" in text
