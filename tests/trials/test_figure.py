"""The Kaplan-Meier figure says what it is asked to, and its parts keep out of each other's way."""

import io
import pickle
from itertools import combinations

import numpy as np
import pytest
from matplotlib.text import Text

import survstat as ss

S = "Surv(time, status) ~ "


def note(ax):
    return ax.artists[0].findobj(Text)[0]


def table(ax):
    return [text.get_text() for text in ax.artists[-1].findobj(Text)]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("groups", "name", "fun"), [(2, "arm", "event"), (4, "A long name for a dose of", "surv"), (8, "arm", "surv")]
)
def test_nothing_is_covered_or_cut_off(groups, name, fun):
    rng = np.random.default_rng(0)
    g = np.arange(400) % groups
    true = rng.exponential(40 + 30 * g)
    d = {"time": np.minimum(true, 100), "status": true < 100, "g": [f"{name} {k}" for k in g]}
    ax = ss.survfit(S + "g", d).plot(fun=fun, risk_table="censored", median_lines=True)
    for has_moved in (False, True):
        ax.figure.canvas.draw()
        texts = [text for artist in ax.artists for text in artist.findobj(Text)]
        boxes = [each.get_window_extent() for each in (ax.get_legend(), ax.xaxis.label, *texts)]
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
        assert all(ax.figure.bbox.contains(*box.p0) and ax.figure.bbox.contains(*box.p1) for box in boxes)
        paths = [ax.transData.transform_path(line.get_path()) for line in ax.lines if line.get_linestyle() != "None"]
        for box in [boxes[2]] if has_moved else [boxes[2], boxes[0]]:
            assert not any(path.intersects_bbox(box, filled=False) for path in paths)
        ax.legend(loc=tuple(ax.transAxes.inverted().transform(boxes[2].p0) / 2), fontsize="x-small")
        ax.figure.set_figwidth(6)


def test_the_risk_table_follows_the_axis(lung):
    fit = ss.survfit(S + "sex", lung)
    ax = fit.plot()
    ax.set_xticks([0, 365, 730])
    assert table(ax) == ["Number at risk", "sex=1", "138", "35", "7", "sex=2", "90", "30", "6"]
    ax.set_xlim(300, 500)
    ax.figure.savefig(io.BytesIO(), format="pdf", bbox_inches="tight")
    assert table(ax) == table(pickle.loads(pickle.dumps(ax))) == ["Number at risk", "sex=1", "35", "sex=2", "30"]
    assert ax.artists[-1].findobj(Text)[2].get_position()[0] == pytest.approx(ax.transData.transform((365, 0))[0])
    ax.set_xticks([])
    ax.figure.canvas.draw()


@pytest.mark.parametrize(("counted", "cells"), [("censored", ["3 (0)", "1 (1)"]), ("events", ["3 (1)", "1 (2)"])])
def test_those_at_risk_censored_and_dead_make_up_the_group(counted, cells):
    fit = ss.survfit(S + "1", {"time": [1, 2, 2, 4], "status": [1, 0, 1, 1]})
    assert table(fit.plot(times=[0, 2, 3], risk_table=counted)) == [f"Number at risk ({counted})", "", "4 (0)", *cells]


def test_mappings_are_by_level(veteran):
    fit = ss.survfit(S + "celltype + trt", veteran[veteran["celltype"].isin(["adeno", "large"])])
    assert legend(fit.plot()) == ["adeno, trt=1", "adeno, trt=2", "large, trt=1", "large, trt=2"]
    labels = {2: "test", 1: "standard", ("large", 2): "The last"}
    ax = fit.plot(
        labels=labels, color={"large": "red", "adeno": "black", "squamous": "blue"}, linestyle={2: ":"}, mark_time=False
    )
    assert legend(ax) == ["adeno, standard", "adeno, test", "large, standard", "The last"]
    styles = [(line.get_color(), line.get_linestyle()) for line in ax.lines]
    assert styles == [("black", "-"), ("black", ":"), ("red", "-"), ("red", ":")]


def test_median_lines_go_to_the_medians_that_are_reached(lung):
    d = lung.assign(status=(lung["status"] == 2) & (lung["time"] < 400))
    ax = ss.survfit(S + "sex", d).plot(median_lines=True, mark_time=False)
    assert [line.get_xydata().tolist() for line in ax.lines[2:]] == [[[0, 0.5], [270, 0.5]], [[270, 0], [270, 0.5]]]


def test_the_p_value_is_that_of_the_test_given(veteran):
    fit = ss.survfit(S + "trt", veteran)
    stratified = S + "trt + strata(celltype)"
    for test, words in (
        (ss.survdiff(stratified, veteran), "Stratified log-rank p = 0.40"),
        (ss.maxcombo(stratified, veteran, alternative="less"), "Stratified one-sided max-combo p = 0.80"),
        (0.0004, "p < 0.001"),
    ):
        assert note(fit.plot(pvalue=test)).get_text() == words
    d = ss.datasets.load("mgus2")
    formula = "Surv(etime, factor(cause)) ~ sex"
    assert (
        note(ss.survfit(formula, d).plot(cause="pcm", pvalue=ss.survdiff(formula, d))).get_text()
        == "Gray's test p = 0.27"
    )


def test_the_hazard_ratio_is_that_of_the_model_given(lung, veteran):
    d = lung.assign(dose=10 * lung["sex"])
    ax = ss.survfit(S + "dose", d).plot(hazard_ratio=ss.coxph(S + "dose", d), pvalue=False)
    assert note(ax).get_text() == "dose=20 vs dose=10\nHR (95% CI): 0.59 (0.42, 0.82)"
    cox = ss.coxph(S + "relevel(celltype, 'squamous') + karno", veteran)
    lines = note(ss.survfit(S + "celltype", veteran).plot(hazard_ratio=cox)).get_text().splitlines()
    assert lines[0] == "HR (95% CI) vs squamous" and lines[1].startswith(f"adeno: {np.exp(cox.coef.iloc[0]):.2f} (")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda d: {"labels": {"men": "Men"}}, "each key of labels"),
        (lambda d: {"color": {1: "no colour"}}, "color must be"),
        (lambda d: {"linestyle": ["-"]}, "linestyle"),
        (lambda d: {"linestyle": "wavy"}, "linestyle"),
        (lambda d: {"risk_table": "deaths"}, "risk_table"),
        (lambda d: {"median_lines": True, "fun": "cumhaz"}, "median_lines"),
        (lambda d: {"pvalue": "small"}, "pvalue must be"),
        (lambda d: {"pvalue": ss.survdiff(S + "ph.ecog", d)}, "but the curves are of"),
        (lambda d: {"hazard_ratio": True}, "such as coxph"),
        (lambda d: {"hazard_ratio": ss.coxph(S + "age", d)}, "has that variable"),
        (lambda d: {"hazard_ratio": ss.coxph(S + "age * sex", d)}, "age"),
        (lambda d: {"colour": "red"}, "no option 'colour'"),
    ],
)
def test_refusals(lung, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.survfit(S + "sex", lung).plot(**options(lung))


@pytest.mark.parametrize(
    "right", ["I(1 - women)", "I(women == 0)", "factor(women, labels = c(1, 0))", "strata(women, sex)"]
)
def test_a_ratio_is_never_put_to_groups_that_are_recoded(lung, right):
    d = lung.assign(women=lung["sex"] - 1)
    with pytest.raises(ss.InputError, match="make a column of the groups"):
        ss.survfit(S + right, d).plot(hazard_ratio=ss.coxph(S + "women", d))


@pytest.mark.parametrize("right", ["`the arm`", "strata(`the arm`)", "relevel(factor(`the arm`), 'Placebo')"])
def test_doses_are_named_by_their_levels(lung, right, tmp_path):
    d = lung.assign(**{"the arm": lung["sex"].map({1: "Placebo", 2: "10 mg"})})
    ss.survfit(S + right, d).save(tmp_path / "km.survstat")
    ax = ss.load(tmp_path / "km.survstat").plot(hazard_ratio=ss.coxph(S + "relevel(factor(`the arm`), 'Placebo')", d))
    assert note(ax).get_text().startswith("10 mg vs Placebo\nHR (95% CI): 0.59")


def test_a_group_without_events_has_no_ratio(lung):
    d = lung.assign(status=(lung["status"] == 2) & (lung["sex"] == 1))
    with pytest.warns(ss.ConvergenceWarning):
        cox = ss.coxph(S + "sex", d)
    assert "HR (95% CI): not estimable" in note(ss.survfit(S + "sex", d).plot(hazard_ratio=cox)).get_text()
