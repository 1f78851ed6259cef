"""Frames as pandas reads people's spreadsheets give the clean result, or an error with the cause and the cure."""

import io
import unicodedata

import numpy as np
import pandas as pd
import pytest

import survstat as ss

DOT = "Surv(time, status) ~ ."
CLEAN = ss.datasets.load("lung")[["time", "status", "age", "sex", "wt.loss"]]
CLEAN = CLEAN.assign(status=CLEAN.status - 1, **{"wt.loss": CLEAN["wt.loss"] / 4})
START = pd.Timestamp("2020-01-01") + pd.to_timedelta(CLEAN.age * 7, "D")
DATED = CLEAN.drop(columns="time").assign(start=START, end=START + pd.to_timedelta(CLEAN.time, "D"))
TEXT = CLEAN.to_csv(index=False)


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def saved(data, **options):
    return read(data.to_csv(index=False, **options), sep=options.get("sep", ","))


def with_status(event, censored):
    return CLEAN.assign(status=np.where(CLEAN.status, event, censored))


def with_cell(column, value):
    return saved(CLEAN.assign(**{column: CLEAN[column].astype(object).where(CLEAN.index != 3, value)}))


def with_sexes(usual, other):
    return CLEAN.assign(sex=np.where(CLEAN.sex == 1, np.where(CLEAN.age > 50, usual, other), "female"))


SAME = {
    "TRUE/FALSE": (saved(with_status("TRUE", "FALSE")), DOT),
    "TRUE/FALSE and empty rows": (read(with_status("TRUE", "FALSE").to_csv(index=False) + ",,,,\n"), DOT),
    "yes/no": (saved(with_status("yes", "no")), "Surv(time, status == 'yes') ~ ."),
    "empty rows": (read(TEXT + ",,,,\n,,,,\n"), DOT),
    "empty rows in Arrow": (read(TEXT + ",,,,\n", dtype_backend="pyarrow"), DOT),
    "words": (with_sexes("a man", "a man"), DOT),
    "dates": (DATED, "Surv(end - start, status) ~ ."),
    "dates as text": (saved(DATED), "Surv(as.Date(end) - as.Date(start), status) ~ ."),
    "spaces and accents": (
        CLEAN.set_axis(["durée (j)", "décès", "âge", " sex", "a-b"], axis=1),
        "Surv(`durée (j)`, décès) ~ .",
    ),
}
REFUSED = {
    "yes/no": (saved(with_status("yes", "no")), DOT, "no, yes.*status == 'value'"),
    "two spellings of yes": (
        with_status(np.where(CLEAN.age > 60, "yes", "Yes "), "no"),
        "Surv(time, status == 'yes') ~ .",
        "status is compared with 'yes', but has 'Yes '",
    ),
    "censored is not first": (
        with_status("death", "censored").astype({"status": pd.CategoricalDtype(["death", "censored"])}),
        DOT,
        "also has 'censored'.*censored=",
    ),
    "all text": (read(TEXT, dtype=str), DOT, "time holds text.*pd.to_numeric"),
    "numbers as text": (CLEAN.astype({"age": str}), DOT, "age is text.*pd.to_numeric"),
    "decimal commas": (saved(CLEAN, sep=";", decimal=","), DOT, "wt.loss is text.*decimal=','"),
    "decimal commas in times": (
        saved(CLEAN.assign(time=CLEAN.time / 2), sep=";", decimal=","),
        DOT,
        "time.*decimal=','",
    ),
    "a dot for no value": (with_cell("sex", "."), DOT, "sex is text.*'.'.*na_values"),
    "a bound": (with_cell("age", "<40"), DOT, "age is text.*'<40'"),
    "a word among times": (with_cell("time", "lost"), DOT, "time holds text.*'lost'"),
    "a row of totals": (read(TEXT + "Total,165,,,\n"), DOT, "time holds text.*'Total'"),
    "percentages": (CLEAN.assign(age=CLEAN.age.astype(str) + "%"), DOT, "age is text.*strip the unit"),
    "a date as a covariate": (saved(CLEAN.assign(start=START)), DOT, "start is text.*pd.to_datetime"),
    "dates as text": (saved(DATED), "Surv(end - start, status) ~ .", "end holds text.*pd.to_datetime"),
    "day first": (
        saved(DATED, date_format="%d/%m/%Y"),
        "Surv(as.Date(end) - as.Date(start), status) ~ .",
        "the format",
    ),
    "a trailing space": (with_sexes("male", "male "), DOT, "sex has both 'male' and 'male '"),
    "a capital": (with_sexes("male", "Male"), DOT, "sex has both 'male' and 'Male'"),
    "a blank": (with_sexes("male", " "), DOT, "sex has blank text"),
    "a saved index": (read(CLEAN.to_csv()), DOT, "Unnamed: 0.*index_col=0"),
    "a trailing separator": (read(TEXT.replace("\n", ",\n")), DOT, "Unnamed: 5.*drop it"),
    "an identifier": (CLEAN.assign(id=pd.Categorical([f"P{i}" for i in CLEAN.index])), DOT, r"write `\. - id`"),
    "no end if censored": (
        DATED.assign(end=DATED.end.where(CLEAN.status == 1)),
        "Surv(end - start, status) ~ 1",
        "ended",
    ),
    "known after the event": (CLEAN.assign(cause=np.where(CLEAN.status, 1, np.nan)), DOT, "cause is missing.*drop"),
    "semicolons": (read(CLEAN.to_csv(index=False, sep=";")), DOT, "sep="),
    "a title": (read("My study,,,,\n" + TEXT), DOT, "skiprows="),
    "a space in a heading": (CLEAN.rename(columns={"time": "time "}), DOT, "'time '.*Rename"),
    "a hyphen": (CLEAN.rename(columns={"time": "follow-up"}), "Surv(follow-up, status) ~ .", "`follow-up`"),
    "brackets": (CLEAN.rename(columns={"time": "time (days)"}), "Surv(time (days), status) ~ .", r"`time \(days\)`"),
    "a decomposed accent": (
        CLEAN.rename(columns={"age": unicodedata.normalize("NFD", "âge")}),
        "Surv(time, status) ~ âge",
        r"u0302ge.*Rename",
    ),
}


@pytest.mark.parametrize("case", SAME)
def test_gives_the_clean_result(case):
    data, formula = SAME[case]
    np.testing.assert_allclose(ss.coxph(formula, data).coef, ss.coxph(DOT, CLEAN).coef, rtol=1e-9)


@pytest.mark.parametrize("case", REFUSED)
def test_names_the_cause_and_the_cure(case):
    data, formula, message = REFUSED[case]
    with pytest.raises(ss.InputError, match=message):
        ss.coxph(formula, data)


def test_categories_that_are_meant_are_used():
    assert len(ss.coxph(DOT, with_sexes("AA", "Aa")).coef) == 4
    assert len(ss.coxph("Surv(time, status) ~ factor(sex)", with_sexes("male", "Male")).coef) == 2
