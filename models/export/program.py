"""A formula's columns as a list of simple steps, which each exporter need only translate."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from p2pnode.common.names import level_key
from p2pnode.models.export import Unexportable
from p2pnode.models.language.expressions import COMPARISONS, Node
from p2pnode.models.language.values import evaluate
from p2pnode.models.modelfile import ModelFile
from p2pnode.models.preprocessing import Category, Number
from p2pnode.models.preprocessing.design import Basis, crossed

# Each comparison as a polynomial in the sign of the difference. So a missing value stays missing.
_OF_SIGN = dict(
    zip(
        COMPARISONS,
        [(1, 0, -1), (0, 0, 1), (0, -0.5, 0.5), (1, -0.5, -0.5), (0, 0.5, 0.5), (1, 0.5, -0.5)],
        strict=True,
    )
)
_MOST_FACTORS = 16  # a higher power goes through its logarithm


class Step(NamedTuple):
    """`op` is sum, product, divide, polynomial, fill or NumPy's function; or gap: NaN above a value, or 0."""

    op: str
    inputs: tuple[Any, ...]  # places among the sources and then the steps
    values: tuple[float, ...] = ()  # a divisor, what fills a gap, or coefficients from the constant up


@dataclass
class Program:
    sources: list[str | Category] = field(default_factory=list)  # a column's numbers, or its levels' places
    steps: list[Step] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)  # the standardised columns, then any offset


def program_of(file: ModelFile) -> Program:
    if not file.kinds:
        raise Unexportable(file, "a model with no column")
    sources: dict[str, str | Category] = {}
    steps: dict[Step, str] = {}
    outputs = _Builder(file, sources, steps).outputs()
    places = {key: at for at, key in enumerate([*sources, *steps.values()])}
    translated = [step._replace(inputs=tuple(map(places.__getitem__, step.inputs))) for step in steps]
    return Program(list(sources.values()), translated, list(map(places.__getitem__, outputs)))


def _rounds_otherwise(node: Node) -> bool:
    """Whether its steps are not the very operations of `evaluate`."""
    if not node.columns:
        return False
    if node.op == "^":
        differs = node.parts[1].op != "number" or float(node.parts[1].value) != 2
    else:
        differs = node.op in ("log2", "log10", "log1p") or (node.op == "/" and bool(node.parts[1].columns))
    return differs or any(map(_rounds_otherwise, node.parts))


@dataclass(frozen=True)
class _Builder:
    """A value is the name of a source or a step, so each is worked out once; or a constant."""

    file: ModelFile
    sources: dict[Any, str | Category]
    steps: dict[Step, str]

    def outputs(self) -> list[Any]:
        preprocessing = self.file.preprocessing
        design = preprocessing.design
        assert design
        features = {each.name: each for each in preprocessing.features}
        products = [
            self._step("product", *parts)
            for term in design.terms.values()
            for parts in crossed(
                [self._basis(b, features[b.feature], design.variables[b.feature]) for b in term]
            )
        ]
        scaled = [
            self._line(self._line(value, -column.mean * preprocessing.has_intercept), 0, 1 / column.scale)
            for value, column in zip(products, preprocessing.columns(), strict=True)
        ]
        return scaled + [self._value(design.variables[name]) for name in filter(None, [preprocessing.offset])]

    def _basis(self, basis: Basis, column: Number | Category, node: Node) -> list[Any]:
        if isinstance(column, Category):
            places = self._places(column, node)
            return [self._compare("==", places, at) for at in range(basis.first or 0, len(column.levels))]
        x = self._step("fill", self._value(node), values=(column.mean,))
        beyond = [self._line(x, -knot) for knot in basis.knots]
        twice = [self._step("sum", each, self._step("abs", each)) for each in beyond]
        cubics = (
            [self._line(twice[at], 0, 0, 0, w / 8) for at, w in each.items()] for each in basis.cubics()
        )
        return [x, *(self._step("sum", *parts) for parts in cubics)]

    def _places(self, column: Category, node: Node) -> Any:
        if node.op != "C":
            return self._source(column)
        self._check_exact(node)
        x = self._value(node.parts[0])
        moves = [
            self._line(self._compare("==", x, float(key)), 0, at - column.other)
            for key, at in column.codes.items()
        ]
        return self._step(
            "fill", self._line(self._step("sum", *moves), column.other), values=(float(column.missing),)
        )

    def _value(self, node: Node) -> Any:
        if not node.columns:
            return float(evaluate(node, lambda _: np.empty(0)))
        if node.op == "column":
            return self._source(node.value)
        if node.op.endswith("missing"):
            raise Unexportable(self.file, "a test for a missing value")
        if node.parts[0].type == "category":
            return self._among_levels(node)
        if node.op in (*COMPARISONS, "in", "not in"):
            self._check_exact(node)
        first, *others = parts = list(map(self._value, node.parts))
        match node.op:
            case "+" | "*" | "and":
                return self._step("sum" if node.op == "+" else "product", *parts)
            case "-" | "negative":
                return self._step("sum", *parts[:-1], self._step("product", parts[-1], -1.0))
            case "/" if isinstance(others[0], float) and others[0]:
                return self._step("divide", first, values=(others[0],))
            case "/":
                return self._step("product", first, self._power(others[0], -1.0))
            case "^":
                return self._power(first, others[0])
            case "not":
                return self._line(first, 1, -1)
            case "or" | "in" | "not in":
                each = parts if node.op == "or" else [self._compare("==", first, value) for value in others]
                none = self._step("product", *(self._line(part, 1, -1) for part in each))
                return none if node.op == "not in" else self._line(none, 1, -1)
            case "log2" | "log10":
                return self._line(self._step("log", first), 0, 1 / math.log(int(node.op[3:])))
            case "log1p":
                return self._step("log", self._line(first, 1))
        return self._compare(node.op, first, others[0]) if node.op in _OF_SIGN else self._step(node.op, first)

    def _check_exact(self, compared: Node) -> None:
        """A last bit that differs would put a row at the edge on its other side, or in another level."""
        if any(map(_rounds_otherwise, compared.parts)):
            raise Unexportable(self.file, "the last bit of a ratio, power or logarithm that is compared")

    def _among_levels(self, node: Node) -> Any:
        subject, *named = sorted(node.parts, key=lambda part: part.op != "column")
        levels = {level_key(each.value, False): each.value for each in named}
        size, places = len(levels), self._source(Category.for_counting(subject.value, levels))
        gap = self._step("gap", places, values=(float(size),))
        return self._step("sum", self._compare("<" if node.op in ("==", "in") else ">=", places, size), gap)

    def _power(self, base: Any, exponent: Any) -> Any:
        if isinstance(base, float):
            if isinstance(exponent, float):
                return base**exponent
            if base > 0:
                return self._step("exp", self._line(exponent, 0, math.log(base)))
            base = self._line(exponent, base, 0)
        if not isinstance(exponent, float):
            return self._varying_power(base, exponent)
        if not exponent.is_integer():
            return self._step("exp", self._step("product", self._step("log", base), exponent))
        base = self._step("reciprocal", base) if exponent < 0 else base
        if abs(exponent) <= _MOST_FACTORS:
            return self._line(base, *[0] * int(abs(exponent)), 1, 0)
        size = self._step("exp", self._line(self._step("log", self._step("abs", base)), 0, abs(exponent)))
        return self._step("product", size, self._step("sign", base)) if exponent % 2 else size

    def _varying_power(self, base: Any, exponent: Any) -> Any:
        """Through the logarithm, but for a base of zero, and for the sign of an odd power."""
        zero = self._compare("==", base, 0)
        logarithm = self._step("log", self._step("sum", self._step("abs", base), zero))
        size = self._step("exp", self._step("product", logarithm, exponent))
        even = self._line(self._step("round", self._line(exponent, 0, 0.5)), 0, 2)
        flips = self._step("product", self._compare("<", base, 0), self._compare("!=", exponent, even), -2.0)
        vanishes = self._step("product", zero, self._compare("!=", exponent, 0), -1.0)
        return self._step("product", size, self._step("sum", 1.0, flips, vanishes))

    def _compare(self, op: str, left: Any, right: Any) -> Any:
        gap = self._step(
            "sum", left, self._step("product", right * 1.0 if isinstance(right, int) else right, -1.0)
        )
        return self._line(self._step("sign", gap), *_OF_SIGN[op])

    def _line(self, value: Any, constant: float, slope: float = 1.0, *higher: float) -> Any:
        return self._step("polynomial", value, values=tuple(map(float, (constant, slope, *higher))))

    def _source(self, source: str | Category) -> Any:
        self.sources[repr(source)] = source
        return repr(source)

    def _step(self, op: str, *inputs: Any, values: tuple[float, ...] = ()) -> Any:
        if op in ("sum", "product"):
            constants = [each for each in inputs if isinstance(each, float)]
            inputs = tuple(each for each in inputs if not isinstance(each, float))
            if constants:
                constant = sum(constants) if op == "sum" else math.prod(constants)
                line = (constant, 1.0) if op == "sum" else (0.0, constant)
                return self._line(self._step(op, *inputs), *line) if inputs else constant
            if len(inputs) == 1:
                return inputs[0]
        step = Step(op, inputs, values)
        return self.steps.setdefault(step, f"#{len(self.steps)}")
