"""The model file: versioned JSON that holds a model's preprocessing and parameters, and nothing to run."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from nacl.hashlib import blake2b

from p2pnode.common.accounting import delta_of
from p2pnode.common.names import quoted
from p2pnode.models import registry
from p2pnode.models.errors import ModelError
from p2pnode.models.formats import MODEL_FORMAT, STATS_FORMAT, STUDY_FORMAT
from p2pnode.models.model import Fit, Model, Parameters, Task
from p2pnode.models.novelty import Novelty
from p2pnode.models.options import Kind
from p2pnode.models.plan import Parameter
from p2pnode.models.preprocessing import Number, Preprocessing
from p2pnode.models.results.privacy import Guarantee
from p2pnode.models.seam import Batch

VERSION = 4


class FileHeader(Struct, frozen=True):
    format: str
    version: int


class Array(Struct, frozen=True, forbid_unknown_fields=True):
    shape: tuple[int, ...]
    values: list[float]


class Document(FileHeader, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    model: str
    settings: dict[str, Parameter]
    rows: int
    converged: bool
    preprocessing: Preprocessing
    parameters: dict[str, Array]
    privacy: Guarantee | None = None
    checksum: str = ""  # of all the rest, against accidents; the cohort's signatures are on the chain


class ModelFile(Struct, frozen=True):
    document: Document
    model: Model
    parameters: Parameters

    @property
    def preprocessing(self) -> Preprocessing:
        return self.document.preprocessing

    @property
    def kinds(self) -> dict[str, Kind]:
        """The raw columns that `predict` needs."""
        kinds = {each.name: each.column.kind for each in self.preprocessing.features}
        if design := self.preprocessing.design:
            nodes = (
                each for node in design.variables.values() for each in node.walk() if each.op == "column"
            )
            kinds = {each.value: "category" if each.type == "category" else "numeric" for each in nodes}
        if self.preprocessing.exposure is not None:
            kinds[self.preprocessing.exposure] = "numeric"
        return kinds

    def novelty(self, allow_unknown: Collection[str] = ()) -> Novelty:
        return Novelty(self.preprocessing, self.document.rows, allow_unknown)

    def predict(self, batch: Batch) -> dict[str, Sequence[Any]]:
        """The output columns: "prediction", then any probabilities."""
        needed = self.kinds
        if absent := [name for name in needed if name not in batch.columns]:
            raise ModelError(f"The model needs columns that these rows lack: {quoted(absent)}.")
        features = Batch({name: batch.columns[name] for name in needed}, batch.size, batch.index)
        outputs = self.model.outputs(
            self.preprocessing,
            self.parameters,
            self.preprocessing.transform(features, compact=self.model.compact),
        )
        return {
            name: each.tolist() if isinstance(each, np.ndarray) else each for name, each in outputs.items()
        }


def dump(training: Task, fit: Fit) -> bytes:
    arrays = {
        name: Array(np.shape(array), (np.ravel(array) + 0.0).tolist())  # adding zero clears a minus zero
        for name, array in sorted(fit.parameters.items())
    }
    if not all(math.isfinite(value) for array in arrays.values() for value in array.values):
        raise ModelError("The fit diverged: its parameters are not finite. Try a smaller learning rate.")
    settings = dict(sorted(training.settings.items()))
    epsilon = training.plan.epsilon
    privacy = None if epsilon is None else Guarantee(epsilon=epsilon, delta=delta_of(training.plan.cost))
    return encode(
        Document(
            format=MODEL_FORMAT,
            version=_version(training.preprocessing, privacy),
            model=training.plan.model,
            settings=settings,
            rows=training.count,
            converged=fit.converged,
            preprocessing=training.preprocessing,
            parameters=arrays,
            privacy=privacy,
        )
    )


def _version(preprocessing: Preprocessing, privacy: Guarantee | None) -> int:
    """The lowest that holds it, so that an earlier release can still read what it knows."""
    added = {2: preprocessing.verbatim or privacy, 3: preprocessing.design, 4: preprocessing.threshold}
    return max((version for version, used in added.items() if used), default=1)


def figures(report: Mapping[str, Any]) -> bytes:
    """What the cohort signs of an analysis that fits no model."""
    return encode({"format": STATS_FORMAT, "version": 1, **report})


def encode(document: object) -> bytes:
    """The same bytes whatever the versions of our libraries, which is why this uses Python's own JSON."""
    content = msgspec.to_builtins(document)
    content["checksum"] = _checksum(content)
    return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def _checksum(content: dict[str, Any]) -> str:
    return blake2b(json.dumps(content | {"checksum": ""}, sort_keys=True).encode(), 16).hexdigest()


def _check_design(preprocessing: Preprocessing) -> None:
    if not (design := preprocessing.design):
        return
    try:
        variables = design.variables
    except ModelError:
        raise ValueError("its formula cannot be read") from None
    width = sum(design.sizes().values())
    blank = Batch({each.name: np.empty(0) for each in preprocessing.features}, 0, 0)
    fits = width == len(design.means) == len(design.stds) and blank.columns.keys() <= variables.keys()
    categories = {each.name for each in preprocessing.features if not isinstance(each, Number)}
    fits &= all((each.first is not None) == (each.feature in categories) for each in design.bases())
    if not fits or len(list(preprocessing.unscaled(blank))) != width:
        raise ValueError("its formula does not fit its columns")


def load(data: bytes) -> ModelFile:
    try:
        header = msgspec.json.decode(data, type=FileHeader)
        if header.format == STATS_FORMAT:
            raise ModelError("This file holds the figures of a result, not a model. Make one with `train`.")
        if header.format == STUDY_FORMAT:
            raise ModelError(
                "This file holds a study's figures, not a model. Save one of its models: "
                "p2pnode result JOB --analysis NAME --out FILE"
            )
        if header.format != MODEL_FORMAT or header.version < 1:
            raise ValueError("it names another format")
        if header.version > VERSION:
            raise ModelError(
                f"This model file has version {header.version}, and this release reads up to {VERSION}. "
                "Upgrade p2pnode."
            )
        document = msgspec.json.decode(data, type=Document)
        model = registry.find(document.model)
        if document.preprocessing.encoding != model.encoding:
            raise ValueError("its preprocessing is not this model's")
        parameters = {
            name: np.array(array.values, dtype=np.float64).reshape(array.shape)
            for name, array in document.parameters.items()
        }
        _check_design(document.preprocessing)
        if document.preprocessing.threshold and len(document.preprocessing.classes) != 2:
            raise ValueError("it has a threshold, and not two classes")
        model.validate(document.preprocessing, parameters)
        if document.checksum != _checksum(json.loads(data)):
            raise ValueError("its checksum does not match")
    except (msgspec.DecodeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ModelError(
            f"This is not a model file, or it is damaged ({cause}). "
            "Save it again with `result JOB --out FILE`."
        ) from error
    return ModelFile(document, model, parameters)
