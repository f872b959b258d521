"""Expressions over a row's columns: a filter, or what a formula computes."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NoReturn

from msgspec import Struct

from p2pnode.common.names import LOGICAL, fold_name, suggestion
from p2pnode.models.language.tokens import KEYWORDS, NAME, Token, Tokens
from p2pnode.models.options import Kind

Type = Kind | Literal["truth"]

FUNCTIONS = ("log", "log2", "log10", "log1p", "sqrt", "exp", "abs")
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

# How tightly each operation binds.
_BINDING = {"or": 1, "and": 2, "not": 3, "+": 5, "-": 5, "*": 6, "/": 6, "negative": 7, "^": 8}
_BINDING |= dict.fromkeys((*COMPARISONS, "in", "not in", "is missing", "is not missing"), 4)
_TYPES = {"numeric": "a number", "category": "a category", "truth": "a comparison"}


class Node(Struct, frozen=True):
    """A column, a number or a text, with its `value`; or an operation on `parts`."""

    op: str
    type: Type
    parts: tuple["Node", ...] = ()
    value: str = ""
    depth: int = 0

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(each.value for each in self.walk() if each.op == "column"))

    @property
    def clauses(self) -> tuple["Node", ...]:
        return self.parts if self.op == "and" else (self,)

    def __str__(self) -> str:
        """Text that is parsed into the same tree."""
        op, level = self.op, _BINDING.get(self.op, 9)
        leaning = len(self.parts) - 1 if op in ("^", "not", "negative") else 0
        parts = [
            f"({each})" if _BINDING.get(each.op, 9) < level + (at != leaning) else str(each)
            for at, each in enumerate(self.parts)
        ]
        match op:
            case "column":
                plain = re.fullmatch(NAME, self.value) and self.value.lower() not in KEYWORDS
                return self.value if plain else f"`{self.value}`"
            case "number":
                return self.value
            case "text":
                return f'"{self.value}"' if "'" in self.value else f"'{self.value}'"
            case "in" | "not in":
                return f"{parts[0]} {op} ({', '.join(parts[1:])})"
            case "is missing" | "is not missing":
                return f"{parts[0]} {op}"
            case "not" | "negative":
                return f"{'not ' if op == 'not' else '-'}{parts[0]}"
            case _ if op in _BINDING:
                return (op if op == "^" else f" {op} ").join(parts)
        return f"{op}({self.parts[0]})"


def applied(op: str, type: Type, *parts: Node) -> Node:
    return Node(op, type, parts, depth=1 + max(part.depth for part in parts))


def parse_filter(text: str, columns: Mapping[str, Kind]) -> Node:
    tokens = Tokens("The filter", text)
    found = Expressions(tokens, columns).of_type("truth")
    if tokens.peek().word == "|":
        tokens.fail("write 'or' in place of |")
    tokens.finish("and or or")
    return found


class Expressions:
    """Recursive descent, from the loosest operation to the tightest. It checks types as it goes."""

    def __init__(self, tokens: Tokens, columns: Mapping[str, Kind]) -> None:
        self._tokens, self._kinds = tokens, columns
        self._names = {fold_name(name): name for name in columns}

    def any(self) -> Node:
        start = self._tokens.peek()
        with self._tokens.deeper():
            found = self._either()
        if not found.columns:
            self._tokens.fail("this names no column", start)
        return found

    def of_type(self, wanted: Type) -> Node:
        return self._typed(wanted, self.any)

    def column(self) -> Node:
        token = self._tokens.peek()
        if token.kind not in ("name", "column") or token.word in KEYWORDS:
            self._tokens.fail("a column is missing here")
        if (name := self._names.get(fold_name(token.text))) is None:
            self._refuse(f"there is no column {token.text!r}. {suggestion(token.text, self._kinds)}", token)
        self._tokens.pop()
        return Node("column", self._kinds[name], value=name)

    def number(self) -> float:
        sign = self._tokens.take("-")
        if self._tokens.peek().kind != "number":
            self._tokens.fail("a number is missing here")
        return float(sign + self._tokens.pop().text)

    def _refuse(self, why: str, token: Token) -> NoReturn:
        rest = fold_name(self._tokens.source[token.place :])
        longer = (
            name for key, name in self._names.items() if not re.fullmatch(NAME, name) and rest.startswith(key)
        )
        name = next(longer, None)
        self._tokens.fail(f"put this column's name in backticks, as `{name}`" if name else why, token)

    def _typed(self, wanted: Type, parse: Callable[[], Node], start: Token | None = None) -> Node:
        start, found = start or self._tokens.peek(), parse()
        if found.type != wanted:
            flag = f", as in {found} == 1" if wanted == "truth" and found.type == "numeric" else ""
            self._refuse(f"this is {_TYPES[found.type]}, where {_TYPES[wanted]} is needed{flag}", start)
        return found

    def _apply(self, op: str, type: Type, *parts: Node) -> Node:
        self._tokens.check_depth((node := applied(op, type, *parts)).depth)
        if type == "truth" and not node.columns:
            self._tokens.fail("the comparison before this names no column. Only a level goes in quotes")
        return node

    def _either(self) -> Node:
        return self._joined("or", lambda: self._joined("and", self._negation))

    def _joined(self, op: str, parse: Callable[[], Node]) -> Node:
        start, first = self._tokens.peek(), parse()
        if self._tokens.peek().word != op:
            return first
        found = [self._typed("truth", lambda: first, start)]
        while self._tokens.take(op):
            found.append(self._typed("truth", parse))
        return self._apply(
            op, "truth", *(p for each in found for p in (each.parts if each.op == op else [each]))
        )

    def _negation(self) -> Node:
        if not self._tokens.take("not"):
            return self._comparison()
        with self._tokens.deeper():
            return self._apply("not", "truth", self._typed("truth", self._negation))

    def _comparison(self) -> Node:
        tokens = self._tokens
        start, left = tokens.peek(), self._sum()
        if tokens.take("is"):
            op = "is not missing" if tokens.take("not") else "is missing"
            tokens.expect("missing")
            return self._apply(op, "truth", self._value(left, start))
        if op := tokens.take("not", "in"):
            return self._membership(self._value(left, start), op == "not")
        links = []  # as in 18 <= age < 65
        while (sign := tokens.peek()).word in COMPARISONS:
            op = tokens.pop().word
            following, right = tokens.peek(), self._sum(bare=left.type == "category")
            one = self._like(right, self._value(left, start), start)
            other = self._like(left, right, following)
            if one.type != other.type:
                tokens.fail(f"{_TYPES[one.type]} cannot be compared with {_TYPES[other.type]}", following)
            if one.type == "category" and (op not in ("==", "!=") or "text" not in (one.op, other.op)):
                tokens.fail("a category can only be compared with a level, by ==, != or in (A, B)", sign)
            links.append(self._apply(op, "truth", one, other))
            start, left = following, right
        return self._apply("and", "truth", *links) if links[1:] else (links or [left])[0]

    def _membership(self, left: Node, negated: bool) -> Node:
        tokens, values = self._tokens, list[Node]()
        if negated:
            tokens.expect("in")
        closing = {"(": ")", "[": "]"}.get(tokens.take("(", "[")) or tokens.fail("write in (A, B)")
        while not values or (tokens.take(",") and tokens.peek().word != closing):
            start, value = tokens.peek(), self._unary(bare=left.type == "category")
            values.append(self._like(left, value, start))
            if value.columns or values[-1].type != left.type:
                tokens.fail(f"{'a level' if left.type == 'category' else 'a number'} is needed here", start)
        tokens.expect(closing)
        return self._apply("not in" if negated else "in", "truth", left, *values)

    def _value(self, node: Node, start: Token) -> Node:
        if node.type == "truth":
            self._tokens.fail("comparisons are joined by and or or", start)
        return node

    def _like(self, other: Node, node: Node, start: Token) -> Node:
        """A category's levels may be written as numbers, and a flag's values as true and false."""
        sign, plain = ("-", node.parts[0]) if node.op == "negative" else ("", node)
        if other.type == "category" and other.op != "text" and plain.op == "number":
            return Node("text", "category", value=sign + plain.value)
        if other.type == "numeric" and other.columns and node.op == "text":
            if node.value.lower() not in LOGICAL:
                self._tokens.fail(f"{other} holds numbers, so write a number with no quotes", start)
            return Node("number", "numeric", value=f"{LOGICAL[node.value.lower()]:g}")
        return node

    def _sum(self, bare: bool = False) -> Node:
        return self._chain(("+", "-"), lambda: self._chain(("*", "/"), lambda: self._unary(bare)))

    def _chain(self, ops: tuple[str, ...], parse: Callable[[], Node]) -> Node:
        start, left = self._tokens.peek(), parse()
        while op := self._tokens.take(*ops):
            left = self._apply(op, "numeric", self._number(left, start), self._typed("numeric", parse))
        return left

    def _number(self, node: Node, start: Token) -> Node:
        return self._typed("numeric", lambda: node, start)

    def _unary(self, bare: bool = False) -> Node:
        tokens = self._tokens
        if tokens.take("-"):
            with tokens.deeper():
                return self._apply("negative", "numeric", self._typed("numeric", self._unary))
        start, base = tokens.peek(), self._atom(bare)
        if not tokens.take("^", "**"):
            return base
        with tokens.deeper():
            return self._apply("^", "numeric", self._number(base, start), self._typed("numeric", self._unary))

    def _atom(self, bare: bool) -> Node:
        """With `bare`, an unknown name is most likely a level that lacks its quotes."""
        tokens, token = self._tokens, self._tokens.peek()
        if token.kind in ("number", "text"):
            return Node(
                token.kind, "numeric" if token.kind == "number" else "category", value=tokens.pop().text
            )
        if token.kind == "name" and tokens.peek(1).word == "(" and token.word not in KEYWORDS:
            if token.word not in FUNCTIONS:
                tokens.fail(f"there is no function {token.text!r}. {suggestion(token.text, FUNCTIONS)}")
            return self._apply(tokens.pop().word, "numeric", self._typed("numeric", self._bracketed))
        if token.word == "(":
            return self._bracketed()
        if token.kind == "name" and fold_name(token.text) not in self._names:
            if token.word in LOGICAL:
                return Node("text", "category", value=tokens.pop().text)
            if bare:
                tokens.fail(f"put a level in quotes, as '{token.text}'")
        if token.kind in ("sign", "end"):
            tokens.fail("a column or a value is missing here")
        return self.column()

    def _bracketed(self) -> Node:
        self._tokens.expect("(")
        with self._tokens.deeper():
            inner = self._either()
        self._tokens.expect(")")
        return inner
