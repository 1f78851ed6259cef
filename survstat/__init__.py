"""Survival analysis in Python with R's formulas."""

from survstat import datasets
from survstat._version import __version__
from survstat.curves import SurvivalCurves
from survstat.errors import ConvergenceWarning, DataWarning, FormulaError, GridWarning, InputError, ModelFileError
from survstat.models.anova import anova
from survstat.models.base import Fit, load
from survstat.models.cox.fit import CoxFit, basehaz
from survstat.models.cox.fitter import coxph
from survstat.models.cox.zph import CoxZph, cox_zph
from survstat.models.mtlr.fit import MTLRFit
from survstat.models.mtlr.fitter import mtlr
from survstat.models.parametric.fit import SurvregFit
from survstat.models.parametric.fitter import survreg
from survstat.models.survdiff import SurvDiff, survdiff
from survstat.models.survfit.fit import SurvFit
from survstat.models.survfit.fitter import survfit
from survstat.plots.curves import plotcurves
from survstat.report import Summary
from survstat.response import Surv
from survstat.selection.folds import create_folds
from survstat.selection.mtlr_cv import MTLRCV, mtlr_cv
from survstat.survsplit import survsplit

__all__ = [
    "MTLRCV",
    "ConvergenceWarning",
    "CoxFit",
    "CoxZph",
    "DataWarning",
    "Fit",
    "FormulaError",
    "GridWarning",
    "InputError",
    "MTLRFit",
    "ModelFileError",
    "Summary",
    "Surv",
    "SurvDiff",
    "SurvFit",
    "SurvivalCurves",
    "SurvregFit",
    "__version__",
    "anova",
    "basehaz",
    "cox_zph",
    "coxph",
    "create_folds",
    "datasets",
    "load",
    "mtlr",
    "mtlr_cv",
    "plotcurves",
    "survdiff",
    "survfit",
    "survreg",
    "survsplit",
]
