"""The parameters that a model takes with --param: their types, ranges and defaults."""

import math
from collections.abc import Mapping

from msgspec import Struct

from p2pnode.common.names import suggestion
from p2pnode.models.errors import ModelError
from p2pnode.models.plan import Parameter

MAX_SIZES = 16  # entries in a tuple of sizes

_WORDS: dict[str, Parameter] = {"none": None, "null": None, "true": True, "false": False}


class Setting(Struct, frozen=True):
    """`kind` is bool, int, float, str (one of `choices`) or tuple (of ints, each within the range)."""

    kind: type
    default: Parameter
    low: float = 0
    high: float = math.inf
    above: bool = False  # `low` itself is not allowed
    choices: tuple[Parameter, ...] = ()  # allowed besides the range, such as None or "auto"
    why: str = ""  # a sentence on the range, for example that it is a floor

    def read(self, name: str, value: Parameter) -> Parameter:
        if isinstance(value, str):
            value = _from_text(value)
        if value == math.inf:
            value = "inf"  # as a choice, since JSON has no infinity
        if isinstance(value, bool):
            if self.kind is bool:
                return value
        elif value in self.choices:
            return value
        elif self.kind is tuple:
            sizes = value if isinstance(value, tuple | list) else (value,)
            whole = tuple(size for size in sizes if type(size) is int and self._holds(size))
            if 0 < len(whole) == len(sizes) <= MAX_SIZES:
                return whole
        elif isinstance(value, int | float) and self._holds(value):
            if self.kind is float:
                return float(value)
            if self.kind is int and value == int(value):
                return int(value)
        raise ModelError(f"The parameter {name} must be {self._wanted()}, not {value!r}. {self.why}".strip())

    def _holds(self, number: float) -> bool:
        inside = self.low < number if self.above else self.low <= number
        return inside and number <= self.high and abs(number) < 1e300

    def _wanted(self) -> str:
        nouns = {int: "a whole number", float: "a number", tuple: f"up to {MAX_SIZES} whole numbers, each"}
        options = [str(choice).lower() for choice in self.choices]
        if self.kind is bool:
            options += ["true", "false"]
        elif self.kind in nouns:
            top = f" and at most {self.high:g}" if self.high < math.inf else ""
            options.append(f"{nouns[self.kind]} {'above' if self.above else 'at least'} {self.low:g}{top}")
        return " or ".join(options)


def defaults(settings: Mapping[str, Setting]) -> dict[str, Parameter]:
    return {name: setting.default for name, setting in settings.items()}


def read_settings(
    model: str, settings: Mapping[str, Setting], given: Mapping[str, Parameter]
) -> dict[str, Parameter]:
    """The given parameters, typed and in order of name."""
    for name in given:
        if name not in settings:
            raise ModelError(f"The model {model} has no parameter {name!r}. {suggestion(name, settings)}")
    return {name: settings[name].read(name, given[name]) for name in sorted(given)}


def _from_text(text: str) -> Parameter:
    word = text.strip().lower()
    if word in _WORDS:
        return _WORDS[word]
    try:
        if "," in word or word.startswith(("(", "[")):
            return tuple(int(part) for part in word.strip("()[], ").split(","))
        return int(word) if word.isdecimal() else float(word)
    except ValueError:
        return text.strip()
