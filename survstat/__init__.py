"""Survival analysis in Python with R's formulas."""

from survstat import datasets
from survstat._version import __version__
from survstat.curves import SurvivalCurves
from survstat.errors import (
    ConvergenceWarning,
    DataWarning,
    FormulaError,
    GridWarning,
    InputError,
    ModelFileError,
    UnsuitedError,
)
from survstat.folds import create_folds
from survstat.losses.concordance import Concordance
from survstat.metrics.accuracy import anlp, brier, integrated_brier, log_likelihood, time_error
from survstat.metrics.calibration import calibration, d_calibration
from survstat.metrics.discrimination import auc, concordance
from survstat.metrics.scorecard import evaluate
from survstat.models.aftrank.fit import AFTRankFit
from survstat.models.aftrank.fitter import aftrank
from survstat.models.anova import anova
from survstat.models.base import Fit, load
from survstat.models.boost.fit import BoostFit
from survstat.models.boost.fitter import survboost
from survstat.models.competing.cause_specific import CauseSpecificFit
from survstat.models.competing.fine_gray import FineGrayFit, crr
from survstat.models.competing.gray import GrayTest
from survstat.models.competing.states import AalenJohansenFit
from survstat.models.cox.fit import CoxFit, basehaz
from survstat.models.cox.fitter import coxph
from survstat.models.cox.zph import CoxZph, cox_zph
from survstat.models.coxnet.fit import CoxnetFit
from survstat.models.coxnet.fitter import coxnet
from survstat.models.mtlr.fit import MTLRFit
from survstat.models.mtlr.fitter import mtlr
from survstat.models.parametric.fit import SurvregFit
from survstat.models.parametric.fitter import survreg
from survstat.models.survdiff import SurvDiff, survdiff
from survstat.models.survfit.fit import SurvFit
from survstat.models.survfit.fitter import survfit
from survstat.models.svm.fit import SVMFit
from survstat.models.svm.fitter import survsvm
from survstat.models.transformation.fit import IntervalCoxFit, PropOddsFit
from survstat.models.transformation.fitter import propodds
from survstat.models.trees.forest import ForestFit
from survstat.models.trees.survforest import survforest
from survstat.models.trees.survtree import survtree
from survstat.models.trees.tree import TreeFit
from survstat.plots.curves import plotcurves
from survstat.report import Summary
from survstat.response import Surv
from survstat.selection.bootstrap import bootstrap_curves
from survstat.selection.compare import compare
from survstat.selection.coxnet_cv import CoxnetCV, coxnet_cv
from survstat.selection.cross_validate import cross_validate
from survstat.selection.importance import permutation_importance
from survstat.selection.mtlr_cv import MTLRCV, mtlr_cv
from survstat.survsplit import survsplit

__all__ = [
    "MTLRCV",
    "AFTRankFit",
    "AalenJohansenFit",
    "BoostFit",
    "CauseSpecificFit",
    "Concordance",
    "ConvergenceWarning",
    "CoxFit",
    "CoxZph",
    "CoxnetCV",
    "CoxnetFit",
    "DataWarning",
    "FineGrayFit",
    "Fit",
    "ForestFit",
    "FormulaError",
    "GrayTest",
    "GridWarning",
    "InputError",
    "IntervalCoxFit",
    "MTLRFit",
    "ModelFileError",
    "PropOddsFit",
    "SVMFit",
    "Summary",
    "Surv",
    "SurvDiff",
    "SurvFit",
    "SurvivalCurves",
    "SurvregFit",
    "TreeFit",
    "UnsuitedError",
    "__version__",
    "aftrank",
    "anlp",
    "anova",
    "auc",
    "basehaz",
    "bootstrap_curves",
    "brier",
    "calibration",
    "compare",
    "concordance",
    "cox_zph",
    "coxnet",
    "coxnet_cv",
    "coxph",
    "create_folds",
    "cross_validate",
    "crr",
    "d_calibration",
    "datasets",
    "evaluate",
    "integrated_brier",
    "load",
    "log_likelihood",
    "mtlr",
    "mtlr_cv",
    "permutation_importance",
    "plotcurves",
    "propodds",
    "survboost",
    "survdiff",
    "survfit",
    "survforest",
    "survreg",
    "survsplit",
    "survsvm",
    "survtree",
    "time_error",
]
