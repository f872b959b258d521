"""A model file as an ONNX graph from raw columns to what `predict` prints, in double precision throughout."""

import json
import re
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from p2pnode.common.names import MISSING_CELLS, level_order
from p2pnode.models.export import Unexportable
from p2pnode.models.export.program import program_of
from p2pnode.models.kmeans.clusters import Centroids
from p2pnode.models.limits import MAX_EXPONENT
from p2pnode.models.links import IDENTITY, LOG, LOGIT
from p2pnode.models.modelfile import ModelFile
from p2pnode.models.neural.perceptron import Layers
from p2pnode.models.predictor import LinearScores, Predictor
from p2pnode.models.preprocessing import Category, Number, Preprocessing
from p2pnode.models.trees.ensemble import LEAF, TreeEnsemble

IR_VERSION = 10
OPSETS = {"": 21, "ai.onnx.ml": 5}

_SPACE = r"[\s\p{Z}]"
_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "identity": "Identity"}
_AT_MOST, _ONE_OF = 0, 6  # the modes of TreeEnsemble


class _Graph:
    def __init__(self, taken: list[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.outputs: list[Any] = []
        self._taken = set(taken)  # inputs have the columns' names, which can be anything

    def op(self, kind: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """An input is the name of a value, or else a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = self._free(name or f"{kind}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def output(self, name: str, value: str, kind: int, *shape: int) -> None:
        name = self.op("Identity", value, name=name)
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))

    def vector(self, column: str) -> str:
        return self.op("Squeeze", column, [1])

    def _constant(self, value: Any) -> str:
        name = self._free(f"constant_{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _free(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def convert(file: ModelFile, predictor: Predictor) -> bytes:
    graph, classes = _Graph(list(file.kinds)), file.preprocessing.classes
    x = _formula(graph, file) if file.preprocessing.design else _design(graph, file.preprocessing)

    if isinstance(predictor.scores, Centroids):
        centres = predictor.scores.centres
        far = graph.op("Add", graph.op("MatMul", x, -2 * centres.T), np.square(centres).sum(axis=1))
        graph.output("prediction", graph.op("ArgMin", far, axis=1, keepdims=0), TensorProto.INT64)
    elif predictor.link is LOG:
        expected = rate = graph.op("Exp", graph.op("Min", _scores(graph, file, predictor, x), MAX_EXPONENT))
        if file.preprocessing.exposure is not None:
            expected = graph.op("Mul", rate, file.preprocessing.exposure)
        graph.output("prediction", graph.vector(expected), TensorProto.DOUBLE)
        if expected != rate:
            graph.output("rate", graph.vector(rate), TensorProto.DOUBLE)
    elif predictor.link is LOGIT and classes:
        scores = _scores(graph, file, predictor, x)
        if len(classes) == 2:
            scores = graph.op("Mul", scores, [0.0, 1.0])
        if threshold := file.preprocessing.threshold:
            chance = graph.op("Gather", graph.op("Softmax", scores, axis=1), 1, axis=1)
            best = graph.op("Cast", graph.op("GreaterOrEqual", chance, threshold), to=TensorProto.INT64)
        else:
            best = graph.op("ArgMax", scores, axis=1, keepdims=0)
        graph.output("prediction", graph.op("Gather", np.array(classes, object), best), TensorProto.STRING)
        sorted_scores = graph.op("Gather", scores, file.preprocessing.class_order(), axis=1)
        graph.output(
            "probabilities", graph.op("Softmax", sorted_scores, axis=1), TensorProto.DOUBLE, len(classes)
        )
    elif predictor.link is IDENTITY:
        graph.output("prediction", graph.vector(_scores(graph, file, predictor, x)), TensorProto.DOUBLE)
    else:
        raise Unexportable(file, "its link")

    types = {"numeric": TensorProto.DOUBLE, "category": TensorProto.STRING}
    inputs = [
        helper.make_tensor_value_info(name, types[kind], ["rows", 1]) for name, kind in file.kinds.items()
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, file.document.model, inputs, graph.outputs, graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
        producer_name="p2pnode",
    )
    if len(graph.outputs) > 1 and classes:
        helper.set_model_props(model, {"classes": json.dumps(file.preprocessing.sorted_classes())})
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def _design(graph: _Graph, preprocessing: Preprocessing) -> str:
    """As `Preprocessing.transform`."""
    raw, columns = preprocessing.encoding == "raw", []
    for feature in preprocessing.features:
        if isinstance(feature, Number):
            name = feature.name
            columns.append(name if raw else graph.op("Where", graph.op("IsNaN", name), feature.mean, name))
            continue
        column = _levels(graph, feature)
        if not raw:
            column = graph.op("Equal", column, np.arange(preprocessing.first_level, len(feature.levels)))
        columns.append(graph.op("Cast", column, to=TensorProto.DOUBLE))
    x = graph.op("Concat", *columns, axis=1)
    if raw:
        return x
    centred = graph.op("Sub", x, [column.mean for column in preprocessing.columns()])
    return graph.op("Div", centred, [column.scale for column in preprocessing.columns()])


def _formula(graph: _Graph, file: ModelFile) -> str:
    program = program_of(file)
    values = [
        each if isinstance(each, str) else graph.op("Cast", _levels(graph, each), to=TensorProto.DOUBLE)
        for each in program.sources
    ]
    for op, places, constants in program.steps:
        x, *others = (values[at] for at in places)
        if op == "polynomial":
            found: Any = constants[-1]
            for each in constants[-2::-1]:
                found = graph.op("Add", graph.op("Mul", x, found), each)
        elif op == "divide":
            found = graph.op("Div", x, constants[0])
        elif op == "fill":
            found = graph.op("Where", graph.op("IsNaN", x), constants[0], x)
        elif op == "sign":  # ONNX leaves the sign of NaN open
            found = graph.op("Where", graph.op("IsNaN", x), x, graph.op("Sign", x))
        elif op == "gap":
            found = graph.op("Where", graph.op("Greater", x, constants[0]), np.nan, 0.0)
        elif others:
            found = reduce(partial(graph.op, "Add" if op == "sum" else "Mul"), others, x)
        else:
            found = graph.op(op.capitalize(), x)
        values.append(found)
    return graph.op("Concat", *(values[at] for at in program.outputs), axis=1)


def _levels(graph: _Graph, category: Category) -> str:
    """By patterns, since ONNX's own lower-casing needs a locale that many machines lack."""
    if category.verbatim:
        cases = [*((re.escape(key), code) for key, code in category.codes.items()), ("", category.missing)]
    else:
        cases = [(_spellings(key, category.levels[code]), code) for key, code in category.spellings().items()]
        cases.append(("|".join(map(re.escape, sorted(MISSING_CELLS))), category.missing))
    found: Any = category.other
    for pattern, code in cases:
        matches = graph.op("RegexFullMatch", category.name, pattern=f"{_SPACE}*(?:{pattern}){_SPACE}*")
        found = graph.op("Where", matches, code, found)
    return str(found)


def _spellings(key: str, level: str) -> str:
    """A pattern for the spellings that `fold_level` turns into `key`."""
    if level_order(key)[0]:
        forms = (f"{_SPACE}+".join(map(re.escape, form.split())) for form in sorted({key, level}))
        return f"(?i:{'|'.join(forms)})"
    whole, _, decimals = key.lstrip("-").partition(".")
    if key == "0":
        return r"[+-]?(?:0+\.?0*|\.0+)"
    sign, tail = "-" if key.startswith("-") else r"\+?", rf"\.{decimals}0*" if decimals else r"(?:\.0*)?"
    return f"{sign}0*{whole.lstrip('0')}{tail}"


def _scores(graph: _Graph, file: ModelFile, predictor: Predictor, x: str) -> str:
    """Rows by outputs."""
    match predictor.scores:
        case LinearScores(coef, intercept):
            return graph.op("Add", graph.op("MatMul", x, coef.T), intercept)
        case TreeEnsemble() as trees:
            return _trees(graph, trees, x)
        case Layers(layers, activation) if activation in _ACTIVATIONS:
            for at, (weights, biases) in enumerate(layers):
                x = graph.op(_ACTIVATIONS[activation], x) if at else x
                x = graph.op("Add", graph.op("MatMul", x, weights), biases)
            return x
    raise Unexportable(file, "its scores")


def _trees(graph: _Graph, trees: TreeEnsemble, x: str) -> str:
    is_leaf, roots = trees.feature == LEAF, trees.roots.ravel()
    # The operator numbers splits and leaves apart, and has no tree without a split.
    output = (np.searchsorted(roots, np.arange(len(is_leaf)), "right") - 1) % len(trees.baseline)
    bare = roots[is_leaf[roots]]
    baseline = trees.baseline + np.bincount(output[bare], trees.value[bare], len(trees.baseline))
    inner = np.flatnonzero(~is_leaf)
    if not len(inner):
        rows = graph.op("Concat", graph.op("Shape", x, end=1), [len(baseline)], axis=0)
        return graph.op("Expand", baseline, rows)
    place = np.where(is_leaf, is_leaf.cumsum(), (~is_leaf).cumsum()) - 1
    left, by_level = trees.left[inner], np.isin(inner, trees.left_levels[:, 0])
    sets = [np.append(trees.levels_left(node), np.nan) for node in inner[by_level].tolist()]
    added = graph.op(
        "TreeEnsemble",
        x,
        domain="ai.onnx.ml",
        n_targets=len(baseline),
        tree_roots=place[roots[~is_leaf[roots]]].tolist(),
        nodes_featureids=trees.feature[inner].tolist(),
        nodes_splits=numpy_helper.from_array(trees.threshold[inner]),
        nodes_modes=numpy_helper.from_array(np.where(by_level, _ONE_OF, _AT_MOST).astype(np.uint8)),
        nodes_missing_value_tracks_true=trees.gap_left[inner].tolist(),
        nodes_truenodeids=place[left].tolist(),
        nodes_trueleafs=is_leaf[left].astype(int).tolist(),
        nodes_falsenodeids=place[left + 1].tolist(),
        nodes_falseleafs=is_leaf[left + 1].astype(int).tolist(),
        leaf_targetids=output[is_leaf].tolist(),
        leaf_weights=numpy_helper.from_array(trees.value[is_leaf]),
        membership_values=numpy_helper.from_array(np.concatenate(sets)) if sets else None,
    )
    return graph.op("Add", added, baseline)
