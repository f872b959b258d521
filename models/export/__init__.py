"""A model file in another project's format, preprocessing included."""

from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from p2pnode.common.names import install_advice
from p2pnode.models import modelfile, registry
from p2pnode.models.errors import ModelError
from p2pnode.models.predictor import LinearScores

_PACKAGES = {"onnx": "onnx", "sklearn": "skops"}  # by format, which also names the extra and the converter


class Unexportable(ModelError):
    """An exporter never guesses at a part of a model that it does not know."""

    def __init__(self, file: modelfile.ModelFile, part: str) -> None:
        super().__init__(
            f"The model {file.document.model} cannot be exported: this format does not know {part}. "
            "Use `p2pnode predict` or p2pnode.load."
        )


def export(data: bytes, to: str) -> bytes:
    file = modelfile.load(data)
    if file.document.model not in registry.BUILT_IN:
        raise ModelError(
            f"The model {file.document.model} comes from a plug-in, whose code an exported file cannot hold. "
            "Use `p2pnode predict` or p2pnode.load where the plug-in is installed."
        )
    if (predictor := file.model.predictor(file.preprocessing, file.parameters)) is None:
        raise Unexportable(file, "its predictions")
    if file.preprocessing.offset and isinstance(scores := predictor.scores, LinearScores):
        # The offset is one more column, with a coefficient of 1.
        predictor = replace(predictor, scores=replace(scores, coef=np.append(scores.coef, [[1.0]], axis=1)))
    if find_spec(_PACKAGES[to]) is None:
        raise ModelError(f"--to {to} needs an extra. {install_advice(to)}")
    converted: bytes = import_module(f"p2pnode.models.export.to_{to}").convert(file, predictor)
    return converted
