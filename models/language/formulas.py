"""Model formulas in Wilkinson's notation, as R writes them: `y ~ arm * age + log(bmi) + (1|site)`."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from msgspec import Struct

from p2pnode.common.names import fold_name, suggestion
from p2pnode.models.language.expressions import FUNCTIONS, Expressions, Node, applied
from p2pnode.models.language.tokens import Token, Tokens
from p2pnode.models.options import Kind

SITE = "site"  # each site's own name, unless the table has such a column
MAX_TERMS = 500
MAX_ORDER = 4  # factors in one interaction
KNOTS = range(3, 8)

_CALLS = (*FUNCTIONS, "I", "C", "rcs", "offset", "Surv")


class Variable(Struct, frozen=True):
    """A column as a model sees it: as it is read, or worked out from others."""

    name: str
    node: Node

    @classmethod
    def of(cls, node: Node) -> "Variable":
        if node.op == "column":
            return cls(node.value, node)
        return cls(str(node) if node.op in (*FUNCTIONS, "C") else f"I({node})", node)

    @classmethod
    def as_levels(cls, node: Node) -> "Variable":
        return cls.of(node if node.type == "category" else applied("C", "category", node))

    @property
    def kind(self) -> Kind:
        return "category" if self.node.type == "category" else "numeric"


class Factor(Struct, frozen=True):
    variable: Variable
    knots: tuple[float, ...] = ()  # of a spline; or just how many, to be put at joint quantiles

    @property
    def name(self) -> str:
        knots = ", ".join(f"{each:.12g}" for each in self.knots)
        return f"rcs({self.variable.name}, {knots})" if knots else self.variable.name


Term = tuple[Factor, ...]  # the intercept has none


def name_of(term: Term) -> str:
    return ":".join(factor.name for factor in term)


def straightened(term: Term) -> frozenset[Factor]:
    """With a line in place of each spline."""
    return frozenset(Factor(factor.variable) for factor in term)


class Formula(Struct, frozen=True, kw_only=True):
    outcome: Variable
    time: Variable | None  # from Surv(time, event)
    terms: tuple[Term, ...]  # main effects first
    intercept: bool
    offset: Variable | None
    group: Node | None  # whose levels have random intercepts

    @property
    def features(self) -> list[Variable]:
        return list(dict.fromkeys(factor.variable for term in self.terms for factor in term))

    def variables(self) -> Iterator[Variable]:
        yield from filter(None, (*self.features, self.outcome, self.time, self.offset))

    @property
    def columns(self) -> list[str]:
        nodes = [*(each.node for each in self.variables()), *filter(None, [self.group])]
        return list(dict.fromkeys(name for node in nodes for name in node.columns))


def parse_formula(text: str, columns: Mapping[str, Kind], subject: str = "The formula") -> Formula:
    return _Parser(Tokens(subject, text), columns).formula()


class _Parser:
    def __init__(self, tokens: Tokens, columns: Mapping[str, Kind]) -> None:
        site: dict[str, Kind] = {} if SITE in map(fold_name, columns) else {SITE: "category"}
        self._tokens, self._columns = tokens, columns
        self._expressions = Expressions(tokens, {**columns, **site})
        self._outcomes: list[Variable] = []

    def formula(self) -> Formula:
        tokens = self._tokens
        self._outcomes = self._left()
        tokens.expect("~", "a formula reads as outcome ~ terms, so '~' is missing here")
        terms: list[Term] = [()]
        offset = group = None
        sign = tokens.take("-") or "+"
        while sign:
            start = tokens.peek()
            if start.word == "offset" and tokens.peek(1).word == "(" and sign == "+":
                more = self._argument()
                offset = applied("+", "numeric", offset, more) if offset else more
                tokens.check_depth(offset.depth)
            elif start.word == "(" and tokens.peek(2).word == "|" and sign == "+":
                group = tokens.fail("a model can have one random intercept") if group else self._group()
            elif start.kind == "number" and start.text == "0" and sign == "+":
                tokens.pop()
                terms = list(filter(None, terms))
            else:
                terms = self._changed(terms, sign)
            sign = tokens.take("+", "-")
        if tokens.peek().word in ("^", "**", "/"):
            tokens.fail("arithmetic goes within I(), as in I(age^2); for interactions, write arm * age")
        tokens.finish("+, * or :")
        if not terms:
            tokens.fail("no term is left. For an intercept alone, write ~ 1")
        return Formula(
            outcome=self._outcomes[-1],
            time=self._outcomes[0] if self._outcomes[1:] else None,
            terms=tuple(sorted(filter(None, terms), key=len)),
            intercept=() in terms,
            offset=Variable(f"offset({offset})", offset) if offset else None,
            group=group,
        )

    def _left(self) -> list[Variable]:
        tokens = self._tokens
        if (tokens.peek().word, tokens.peek(1).word) != ("surv", "("):
            return [self._variable()]
        tokens.pop()
        tokens.expect("(")
        time = self._expressions.of_type("numeric")
        tokens.expect(",", "write Surv(time, event)")
        event = self._expressions.any()
        tokens.expect(")")
        return [Variable.of(time), Variable.of(event)]

    def _changed(self, terms: list[Term], sign: str) -> list[Term]:
        start, more = self._tokens.peek(), self._product()
        if sign == "+":
            return self._distinct([*terms, *more])
        gone = set(map(frozenset, more))
        if gone.isdisjoint(map(frozenset, [*terms, ()])):
            self._tokens.fail("this is taken out, but is not in the model. Arithmetic goes within I()", start)
        return [term for term in terms if frozenset(term) not in gone]

    def _product(self) -> list[Term]:
        terms = self._interaction()
        while self._tokens.take("*"):
            more = self._interaction()
            terms = self._distinct([*terms, *more, *self._crossed(terms, more)])
        return terms

    def _interaction(self) -> list[Term]:
        terms = self._atom()
        while self._tokens.take(":"):
            terms = self._crossed(terms, self._atom())
        return terms

    def _crossed(self, left: list[Term], right: list[Term]) -> list[Term]:
        self._check_size(len(left) * len(right))
        terms = [tuple(dict.fromkeys(one + other)) for other in right for one in left]
        if max(map(len, terms), default=0) > MAX_ORDER:
            self._tokens.fail(f"an interaction can have {MAX_ORDER} factors at most")
        return self._distinct(terms)

    def _distinct(self, terms: list[Term]) -> list[Term]:
        found: dict[frozenset[Factor], Term] = {}
        for term in terms:
            found.setdefault(frozenset(term), term)
        self._check_size(len(found) - 1)
        return list(found.values())

    def _check_size(self, terms: int) -> None:
        if terms > MAX_TERMS:
            self._tokens.fail(f"it has over {MAX_TERMS} terms")

    def _atom(self) -> list[Term]:
        tokens, start = self._tokens, self._tokens.peek()
        if tokens.take("("):
            with tokens.deeper():
                terms = self._product()
                while sign := tokens.take("+", "-"):
                    terms = self._changed(terms, sign)
            if tokens.peek().word == "|":
                tokens.fail("only a random intercept can be added, as + (1|site)")
            tokens.expect(")")
            return terms
        if tokens.take("."):
            used = {name for each in self._outcomes for name in each.node.columns}
            rest = (
                Node("column", kind, value=name) for name, kind in self._columns.items() if name not in used
            )
            return [(Factor(Variable.of(node)),) for node in rest]
        if start.kind == "number":
            if tokens.pop().text != "1":
                tokens.fail("arithmetic goes within I(), as in I(2 * age)", start)
            return [()]
        factor = (
            self._spline() if (start.word, tokens.peek(1).word) == ("rcs", "(") else Factor(self._variable())
        )
        if factor.variable in self._outcomes:
            tokens.fail("the outcome cannot also be a term", start)
        return [(factor,)]

    def _variable(self) -> Variable:
        tokens, start = self._tokens, self._tokens.peek()
        if start.kind != "name" or tokens.peek(1).word != "(":
            return Variable.of(self._expressions.column())
        if start.word in FUNCTIONS:
            return self._named(Variable.of(applied(start.word, "numeric", self._argument())), start)
        if start.word in ("offset", "surv", "rcs"):
            tokens.fail(f"{start.text}() cannot stand here")
        if start.word in ("strata", "cluster"):
            tokens.fail("cox is stratified by site alone, and clusters are named with --cluster")
        if start.word not in ("i", "c", "factor"):
            tokens.fail(f"there is no function {start.text!r}. {suggestion(start.text, _CALLS)}")
        tokens.pop()
        tokens.expect("(")
        node = self._expressions.any()
        tokens.expect(
            ")", "')' is missing here. A baseline is chosen with --levels" if start.word != "i" else ""
        )
        return self._named(Variable.of(node) if start.word == "i" else Variable.as_levels(node), start)

    def _named(self, variable: Variable, start: Token) -> Variable:
        if variable.node.op != "column" and fold_name(variable.name) in map(fold_name, self._columns):
            self._tokens.fail(f"a column has this very name. For that, write `{variable.name}`", start)
        return variable

    def _argument(self) -> Node:
        self._tokens.pop()
        self._tokens.expect("(")
        node = self._expressions.of_type("numeric")
        self._tokens.expect(")")
        return node

    def _spline(self) -> Factor:
        tokens, knots = self._tokens, []
        tokens.pop()
        tokens.expect("(")
        node, start = self._expressions.of_type("numeric"), tokens.peek(1)
        while tokens.take(","):
            knots.append(self._expressions.number())
        counted = len(knots) == 1 and knots[0] in KNOTS
        if not counted and not (len(knots) in KNOTS and all(low < high for low, high in pairwise(knots))):
            tokens.fail(
                f"a spline takes {KNOTS[0]} to {KNOTS[-1]} knots: how many, as in rcs(age, 4), or where, "
                "in rising order, as in rcs(age, 30, 45, 60)",
                start,
            )
        tokens.expect(")")
        return Factor(Variable.of(node), tuple(knots))

    def _group(self) -> Node:
        tokens = self._tokens
        tokens.pop()
        if (one := tokens.pop()).text != "1":
            tokens.fail("only an intercept can be random, as in (1|site)", one)
        tokens.pop()
        node = self._expressions.column()
        tokens.expect(")", "a random intercept takes one column. Its groups lie within sites")
        return node
