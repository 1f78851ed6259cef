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

    Attributes:
        name: The value of `loss`, which saved files keep.
        title: What a summary calls it.
        options: The learner's arguments that go to the head. With any other loss they are refused.
        takes: What it can honour, if that is not the head's own `takes`.
    """

    table: ClassVar[dict[str, Any]]

    name: str
    title: str
    _: KW_ONLY
    options: tuple[str, ...] = ()
    takes: frozenset[str] = frozenset()
    head: type[LossHead] = field(init=False, repr=False)

    def register(self, head: type[LossHead]) -> None:
        vars(self).update(head=head, takes=self.takes or head.takes)
        self.table[self.name] = self

    @classmethod
    def named(cls, loss: Any) -> Self:
        return cls.table[choice("loss", loss, sorted(cls.table))]

    @classmethod
    def names_that(cls, suits: Callable[[Self], bool]) -> list[str]:
        """The losses that suit, quoted for a message."""
        return sorted(repr(name) for name, spec in cls.table.items() if suits(spec))

    @classmethod
    def all_options(cls) -> list[str]:
        return sorted({option for spec in cls.table.values() for option in spec.options})

    def require(self, argument: str, suits: Callable[[Self], bool]) -> None:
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

    Attributes:
        effect: What the coefficients are.
    """

    table: ClassVar[dict[str, BoostingLossSpec]] = {}

    effect: str


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkLossSpec(LossSpec):
    """A loss of `survnet` and `SurvivalLoss`, which call its head's `make`.

    Attributes:
        defaults: Those of the network and its training that differ from `survnet`'s own.
        regression: Whether it has so few weights, with no hidden layer, that no rows need be held out.
        shared_shape, smoothing: Whether it has a form with that argument.
        most_breaks: Of those placed by default.
        closed: Whether it says nothing past its last break, which must then be near the end of follow-up.
        compares_rows: Whether a batch needs two rows.
        has_optimum: Whether a model with no hidden layer can be solved exactly.
        time_input: Whether the network is run once for each bin, with the time as an input.
        by_cause: Whether each cause has its own last hidden layer.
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
