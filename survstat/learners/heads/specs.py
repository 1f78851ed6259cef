"""A loss as users name it. A head lists its `specs`, and the learners and `load` find it here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

from survstat._util.arguments import choice
from survstat._util.errors import InputError

if TYPE_CHECKING:
    from survstat.learners.heads.base import LossHead


@dataclass(frozen=True, eq=False)
class LossSpec:
    """A head under one name, in one learner. A later head may take a name over.

    Attributes
    ----------
    name : str
        The value of `loss`, which saved files keep.
    title : str
        What a summary calls it.
    options : tuple of str
        The learner's arguments that go to the head. With any other loss they are refused.
    takes : frozenset of str
        What it can honour, if that is not the head's own `takes`.
    """

    table: ClassVar[dict[str, Any]]

    name: str
    title: str
    _: KW_ONLY
    options: tuple[str, ...] = ()
    takes: frozenset[str] = frozenset()
    head: type[LossHead] = field(init=False, repr=False)

    def register(self, head: type[LossHead]) -> None:
        """Offer the loss to its learner."""
        object.__setattr__(self, "head", head)
        object.__setattr__(self, "takes", self.takes or head.takes)
        self.table[self.name] = self

    @classmethod
    def named(cls, loss: Any) -> Self:
        """The loss that a user named."""
        return cls.table[choice("loss", loss, sorted(cls.table))]

    @classmethod
    def names_that(cls, suits: Callable[[Self], bool]) -> list[str]:
        """The losses that suit, quoted for a message."""
        return sorted(repr(name) for name, spec in cls.table.items() if suits(spec))

    @classmethod
    def all_options(cls) -> list[str]:
        """The arguments that some loss takes."""
        return sorted({option for spec in cls.table.values() for option in spec.options})

    def require(self, argument: str, suits: Callable[[Self], bool]) -> None:
        """Refuse an `argument` unless this loss suits it."""
        if not suits(self):
            raise InputError(f"{argument} is for loss={' or '.join(self.names_that(suits))}, not {self.name!r}")

    def read(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options among a learner's arguments that are not None."""
        options = {name: given[name] for name in self.all_options() if given.get(name) is not None}
        for name in options:
            self.require(name, lambda spec: name in spec.options)  # noqa: B023
        return options


@dataclass(frozen=True, eq=False)
class BoostingLossSpec(LossSpec):
    """A loss of `survboost`, which calls its head's `boosted_scores`.

    Attributes
    ----------
    effect : str
        What the coefficients are.
    """

    table: ClassVar[dict[str, BoostingLossSpec]] = {}

    effect: str


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkLossSpec(LossSpec):
    """A loss of `survnet` and `SurvivalLoss`, which call its head's `make`.

    Attributes
    ----------
    defaults : mapping
        Those of the network and its training that differ from `survnet`'s own.
    regression : bool
        Whether it has so few weights, with no hidden layer, that no rows need be held out.
    shared_shape, smoothing : bool
        Whether it has a form with that argument.
    most_breaks : int
        Of those placed by default.
    closed : bool
        Whether it says nothing past its last break, which must then be near the end of follow-up.
    compares_rows : bool
        Whether a batch needs two rows.
    has_optimum : bool
        Whether a model with no hidden layer can be solved exactly.
    time_input : bool
        Whether the network is run once for each bin, with the time as an input.
    by_cause : bool
        Whether each cause has its own last hidden layer.
    """

    table: ClassVar[dict[str, NetworkLossSpec]] = {}

    defaults: Mapping[str, Any] = field(default_factory=dict)
    regression: bool = False
    shared_shape: bool = True
    smoothing: bool = False
    most_breaks: int = 20
    closed: bool = False
    compares_rows: bool = False
    has_optimum: bool = True
    time_input: bool = False
    by_cause: bool = False
