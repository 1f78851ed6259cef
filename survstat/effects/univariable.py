"""Each variable of a regression, fitted by itself."""

from collections.abc import Sequence

from survstat._util.errors import InputError
from survstat.data.table import collected
from survstat.data.types import Data
from survstat.effects.lines import Model
from survstat.effects.variables import Variable, variables_of
from survstat.formula.syntax import Formula, parse, sum_node
from survstat.formula.terms import special_of
from survstat.results.regression import RegressionFit

_CURE = "fit each variable alone, and give those fits as one list"


def univariable_fits(models: Sequence[Model], data: Data | None) -> list[RegressionFit]:
    """A fit for each variable of the `models`, made as the last one that has it was."""
    if data is None:
        raise InputError("univariable=True fits further models, so it needs data=")
    sources: dict[str, tuple[RegressionFit, Variable]] = {}
    for model in models:
        if len(model.fits) > 1:
            raise InputError(
                "univariable=True cannot impute: pool each variable's own fits, and give those as one list"
            )
        fit = model.fits[0]
        sources |= {each.name: (fit, each) for each in variables_of(fit.design) if not special_of(each.node)}
    data = collected(data)
    return [_alone(fit, variable, data) for fit, variable in sources.values()]


def _alone(fit: RegressionFit, variable: Variable, data: Data) -> RegressionFit:
    recipe = fit._recipe
    if recipe is None:
        raise InputError(f"univariable=True cannot fit a saved model again: {_CURE}")
    terms = fit.design.expanded
    nodes = [terms.variables[label] for label in variable.labels]
    nodes += [node for specials in terms.specials.values() for node in specials]
    given = recipe.formula if isinstance(recipe.formula, str) else recipe.formula[0]
    response = parse(given).left  # as the fitter takes it, which need not be as its design holds it
    unsuited = {"init"} if variable.varies_with_time else {"init", "tt"}  # they are about the other columns
    options = {name: value for name, value in recipe.options.items() if name not in unsuited}
    try:
        return recipe.fitter(Formula(response, sum_node(nodes)).text, data, **options)
    except InputError as error:
        raise InputError(f"the univariable fit of {variable.name} failed ({error}): {_CURE}") from error
