"""How a formula's variables become the columns of a model: contrasts, splines and their products."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import TypeVar

import numpy as np
from msgspec import Struct

from p2pnode.models.language.expressions import Node
from p2pnode.models.language.formulas import Formula
from p2pnode.models.plan import Column, formula_of
from p2pnode.models.seam import Floats

T = TypeVar("T")


class Basis(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The columns of one factor: a number, its spline, or a category's levels from the `first` on."""

    feature: str
    names: tuple[str, ...]
    knots: tuple[float, ...] = ()
    first: int | None = None

    def columns(self, values: Floats) -> list[Floats]:
        """A category's values are the places of its levels."""
        if self.first is not None:
            return [(values == self.first + at) * 1.0 for at in range(len(self.names))]
        cubes = [(beyond := np.maximum(values - knot, 0.0)) * beyond * beyond for knot in self.knots]
        return [
            values,
            *(sum((w * cubes[at] for at, w in each.items()), 0 * values) for each in self.cubics()),
        ]

    def cubics(self) -> list[dict[int, float]]:
        """Harrell's restricted cubic spline: the weight of the cube beyond each knot, for each column."""
        if not self.knots:
            return []
        *inner, before, last = self.knots
        span, gap = (last - inner[0]) * (last - inner[0]), last - before
        return [
            {at: 1 / span, -2: (knot - last) / gap / span, -1: (before - knot) / gap / span}
            for at, knot in enumerate(inner)
        ]


class Design(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    formula: str
    inputs: tuple[Column, ...]  # the table's columns that it names
    terms: dict[str, tuple[Basis, ...]]
    means: tuple[float, ...] = ()  # of each column
    stds: tuple[float, ...] = ()

    @property
    def parsed(self) -> Formula:
        return formula_of(self.formula, self.inputs)

    @property
    def variables(self) -> dict[str, Node]:
        """Those that a prediction needs."""
        formula = self.parsed
        return {each.name: each.node for each in (*formula.features, formula.offset) if each}

    def bases(self) -> list[Basis]:
        return [each for term in self.terms.values() for each in term]

    def sizes(self) -> dict[str, int]:
        """The columns of each term."""
        return {name: math.prod(len(each.names) for each in term) for name, term in self.terms.items()}

    def names(self) -> list[str]:
        found = (crossed([each.names for each in term]) for term in self.terms.values())
        return [":".join(parts) for term in found for parts in term]

    def columns(self, values: Mapping[str, Floats]) -> Iterator[Floats]:
        for term in self.terms.values():
            for first, *others in crossed([each.columns(values[each.feature]) for each in term]):
                yield math.prod(others, start=first)


def crossed(factors: Sequence[Sequence[T]]) -> list[tuple[T, ...]]:
    """Every choice of one from each. The first varies fastest, as in R."""
    return [parts[::-1] for parts in product(*factors[::-1])]
