"""How an API action is declared: an async function of the node and typed keyword arguments."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True)
class Action:
    handler: Handler
    arguments: type[msgspec.Struct]


class Actions(dict[str, Action]):
    def add(self, handler: H) -> H:
        """Serve `handler` at POST /api/NAME. The JSON body holds its arguments after the node."""
        _, *parameters = inspect.signature(handler).parameters.values()
        fields = [
            (p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default)
            for p in parameters
        ]
        arguments = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        self[handler.__name__] = Action(handler, arguments)
        return handler
