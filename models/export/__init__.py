"""A model file in another project's format, preprocessing included."""

from importlib import import_module
from importlib.util import find_spec

from p2pnode.models import modelfile, registry
from p2pnode.models.errors import ModelError

_PACKAGES = {"onnx": "onnx", "sklearn": "skops"}  # by format, which also names the extra and the converter


def export(data: bytes, to: str) -> bytes:
    file = modelfile.load(data)
    if file.document.model not in registry.BUILT_IN:
        raise ModelError(
            f"The model {file.document.model} comes from a plug-in, whose code an exported file cannot hold. "
            "Use `p2pnode predict` or p2pnode.load where the plug-in is installed."
        )
    if find_spec(_PACKAGES[to]) is None:
        raise ModelError(f"--to {to} needs an extra. Install it with: pip install 'p2pnode[{to}]'")
    converted: bytes = import_module(f"p2pnode.models.export.to_{to}").convert(file)
    return converted
