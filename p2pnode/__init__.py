"""Train one model across organisations through secret-shared sums. See connect, simulate and load."""

TYPE_CHECKING = False  # every command imports this file, so it imports nothing, not even typing

if TYPE_CHECKING:
    from p2pnode.errors import UserError
    from p2pnode.models.errors import ModelError
    from p2pnode.models.novelty import UnfamiliarRows
    from p2pnode.notebook.node import NeedsApproval, Node, connect
    from p2pnode.notebook.result import Result, load
    from p2pnode.notebook.simulation import simulate

__all__ = [
    "ModelError",
    "NeedsApproval",
    "Node",
    "Result",
    "UnfamiliarRows",
    "UserError",
    "connect",
    "load",
    "simulate",
]

_MODULES = {
    "ModelError": "models.errors",
    "NeedsApproval": "notebook.node",
    "Node": "notebook.node",
    "Result": "notebook.result",
    "UnfamiliarRows": "models.novelty",
    "UserError": "errors",
    "connect": "notebook.node",
    "load": "notebook.result",
    "simulate": "notebook.simulation",
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _MODULES:
            raise AttributeError(f"module 'p2pnode' has no attribute {name!r}")
        return getattr(import_module(f"p2pnode.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
