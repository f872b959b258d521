"""A model file as a fitted pipeline of scikit-learn's and NumPy's own parts, saved by skops.

Each part is fitted on a few made-up rows, so that it is whole, and is then given the model's parameters.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import skops.io
from msgspec.structs import replace
from numpy.typing import NDArray
from sklearn import cluster, ensemble, linear_model, neural_network
from sklearn.compose import ColumnTransformer
from sklearn.ensemble._hist_gradient_boosting.common import PREDICTOR_RECORD_DTYPE
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder

from p2pnode.common.names import MISSING_CELLS
from p2pnode.models.errors import ModelError
from p2pnode.models.export import Unexportable
from p2pnode.models.export.program import program_of
from p2pnode.models.kmeans.clusters import Centroids
from p2pnode.models.links import IDENTITY, LOG, LOGIT
from p2pnode.models.modelfile import ModelFile
from p2pnode.models.neural.perceptron import Layers
from p2pnode.models.predictor import LinearScores, Predictor
from p2pnode.models.preprocessing import Category, Number, Preprocessing
from p2pnode.models.seam import Floats
from p2pnode.models.trees.ensemble import LEAF, TreeEnsemble

MAX_TREE_LEVELS = 255  # of a category in scikit-learn's trees


def convert(file: ModelFile, predictor: Predictor) -> bytes:
    preprocessing, link = file.preprocessing, predictor.link
    usual = link is (LOGIT if preprocessing.classes else IDENTITY)  # the one that scikit-learn's models apply
    match predictor.scores:
        case LinearScores() as scores if link is LOG:
            model = _log_linear(preprocessing, scores)
        case LinearScores() as scores if usual:
            model = _linear(preprocessing, scores)
        case TreeEnsemble() as trees if usual:
            model = _trees(preprocessing, trees)
        case Layers(layers, activation) if usual:
            model = _network(preprocessing, layers, activation)
        case Centroids(centres):
            model = cluster.KMeans(len(centres), init=centres, n_init=1).fit(centres)
            model.cluster_centers_ = centres
        case _:
            raise Unexportable(file, "its scores under its link")
    if preprocessing.threshold:
        positive = preprocessing.class_values().tolist()[1]
        fitted = model
        model = FixedThresholdClassifier(fitted, threshold=preprocessing.threshold, pos_label=positive)
        model.estimator_ = fitted
    first = _formula(file) if preprocessing.design else [("columns", _columns(file))]
    return bytes(skops.io.dumps(Pipeline([*first, ("model", model)])))


def _in_order(preprocessing: Preprocessing) -> list[Number | Category]:
    """scikit-learn's trees hold their categories first."""
    raw = preprocessing.encoding == "raw"
    return sorted(preprocessing.features, key=lambda feature: raw and isinstance(feature, Number))


def _columns(file: ModelFile) -> Any:
    """As `Preprocessing.transform`; then, for a rate, the logarithm of the exposure."""
    preprocessing = file.preprocessing
    features = [
        each
        for each in _in_order(preprocessing)
        # One with a single level has no column but its baseline.
        if isinstance(each, Number) or len(each.levels) > preprocessing.first_level
    ]
    return _picked(file, features, preprocessing)


def _picked(file: ModelFile, features: Sequence[Number | Category], preprocessing: Preprocessing) -> Any:
    names = list(file.kinds)
    parts = [(_steps(each, preprocessing), each.name) for each in features]
    if preprocessing.exposure is not None:
        positive = FunctionTransformer(np.clip, kw_args={"a_min": 1e-300, "a_max": None})
        parts.append(([_cast("float64"), positive, FunctionTransformer(np.log)], preprocessing.exposure))
    columns = ColumnTransformer(
        [
            (f"column{at}", make_pipeline(*steps), [names.index(name)])
            for at, (steps, name) in enumerate(parts)
        ]
    ).fit(np.ones((10, len(names))), np.arange(10) / 3)
    columns.feature_names_in_ = np.array(names, dtype=object)  # so that it picks from a data frame by name
    for feature, (_, pipeline, _) in zip(features, columns.transformers_, strict=False):
        for _, step in pipeline.steps:
            _restore(step, feature, preprocessing)
    return columns


def _formula(file: ModelFile) -> list[tuple[str, Any]]:
    """Each step of the program adds a column to those before it. Any exposure follows the sources."""
    program = program_of(file)
    exposure = [] if file.preprocessing.exposure is None else [len(program.sources)]
    sources = [Number(each, 0.0, 1.0) if isinstance(each, str) else each for each in program.sources]

    def taking(places: Sequence[int], *also: int) -> Any:
        indices = [at if at < len(sources) else at + len(exposure) for at in places]
        return FunctionTransformer(np.take, kw_args={"indices": [*indices, *also], "axis": 1})

    steps = [
        make_union(FunctionTransformer(), make_pipeline(taking(places), _operation(op, values)))
        for op, places, values in program.steps
    ]
    return [
        ("columns", _picked(file, sources, replace(file.preprocessing, encoding="raw"))),
        ("formula", make_pipeline(*steps, taking(program.outputs, *exposure))),
    ]


def _operation(op: str, values: Sequence[float]) -> Any:
    if op == "divide":  # np.divide takes no divisor by keyword, and a reciprocal would round twice
        scaler = StandardScaler(with_mean=False).fit([[0.0], [1.0]])
        scaler.scale_ = np.array(values)
        return scaler
    function, arguments = {
        "sum": (np.sum, {"axis": 1, "keepdims": True}),
        "product": (np.prod, {"axis": 1, "keepdims": True}),
        "polynomial": (np.polynomial.polynomial.polyval, {"c": list(values)}),
        "gap": (np.interp, {"xp": list(values), "fp": [0.0], "right": np.nan}),
        "fill": (np.nan_to_num, {"nan": sum(values)}),
    }.get(op) or (getattr(np, op), {})
    return FunctionTransformer(function, kw_args=arguments)


def _cast(dtype: str) -> Any:
    return FunctionTransformer(np.asarray, kw_args={"dtype": dtype})


def _steps(feature: Number | Category, preprocessing: Preprocessing) -> list[Any]:
    raw = preprocessing.encoding == "raw"
    if isinstance(feature, Number):
        filler = SimpleImputer(strategy="constant", fill_value=feature.mean)
        return [_cast("float64")] if raw else [_cast("float64"), filler, StandardScaler()]
    tidy = [_cast("object"), _cast("str"), FunctionTransformer(np.strings.strip)]
    if not feature.verbatim:
        tidy.append(FunctionTransformer(np.strings.lower))
    # A target encoder is a table from text to a number, with a default: here, to the level's index.
    table = TargetEncoder(categories=[sorted(_spellings(feature))], target_type="continuous")
    levels = np.arange(preprocessing.first_level, len(feature.levels), dtype=np.float64)
    indicators = OneHotEncoder(categories=[levels], handle_unknown="ignore", sparse_output=False)
    return [*tidy, table] if raw else [*tidy, table, indicators, StandardScaler()]


def _restore(step: Any, feature: Number | Category, preprocessing: Preprocessing) -> None:
    if isinstance(step, TargetEncoder) and isinstance(feature, Category):
        spellings = _spellings(feature)
        step.encodings_ = [np.array([spellings[each] for each in step.categories_[0]], np.float64)]
        step.target_mean_ = np.float64(feature.other)
    elif isinstance(step, StandardScaler):
        own = [feature] if isinstance(feature, Number) else feature.indicators()[preprocessing.first_level :]
        step.mean_, step.scale_ = np.array([(each.mean, each.scale) for each in own]).T.copy()
        step.var_ = np.square([each.std for each in own])


def _spellings(category: Category) -> dict[str, int]:
    """The level of each cell, once it is stripped and, unless it is verbatim, in lower case."""
    if category.verbatim:
        return dict.fromkeys(["", "None", "nan", "<NA>"], category.missing) | category.codes
    forms = [form for key in category.spellings() for form in (key, f"{key}.0")]
    forms += [level.lower() for level in category.levels]
    known = {form: at for form in forms if (at := category.place(form)) is not None}
    return dict.fromkeys(["none", *map(str.lower, MISSING_CELLS)], category.missing) | known


def _sorted_classes(preprocessing: Preprocessing, by_output: NDArray[Any]) -> NDArray[Any]:
    """scikit-learn's classes are sorted, so the last axis, which is by output, may have to follow."""
    order = preprocessing.class_order()
    if len(order) > 2:
        return by_output[..., order]
    return -by_output if len(order) == 2 and order[0] else by_output


def _made_up(preprocessing: Preprocessing, width: int) -> tuple[Floats, Any]:
    """Enough rows for every class and level."""
    y = np.arange(len(preprocessing.classes) or 2)
    return np.zeros((MAX_TREE_LEVELS, width)), np.resize(y, MAX_TREE_LEVELS)


def _log_linear(preprocessing: Preprocessing, scores: LinearScores) -> Any:
    """Whatever the family, PoissonRegressor serves for its exponential."""
    coef = scores.coef[0] if preprocessing.exposure is None else np.append(scores.coef, 1.0)
    model = linear_model.PoissonRegressor().fit(np.zeros((2, len(coef))), np.ones(2))
    model.coef_, model.intercept_ = coef, scores.intercept[0]
    return model


def _linear(preprocessing: Preprocessing, scores: LinearScores) -> Any:
    coef, intercept = scores.coef, scores.intercept
    if preprocessing.classes:
        model = linear_model.LogisticRegression()
        model.coef_ = _sorted_classes(preprocessing, coef.T).T.copy()
        model.intercept_ = _sorted_classes(preprocessing, intercept)
        model.classes_ = np.sort(preprocessing.class_values())
    else:
        model = linear_model.LinearRegression()
        model.coef_, model.intercept_ = coef[0], intercept[0]
    model.n_features_in_ = coef.shape[-1]
    return model


def _network(preprocessing: Preprocessing, layers: list[tuple[Floats, Floats]], activation: str) -> Any:
    *hidden, last = layers
    kind = neural_network.MLPClassifier if preprocessing.classes else neural_network.MLPRegressor
    model = kind(hidden_layer_sizes=[len(biases) for _, biases in hidden], activation=activation)
    x, y = _made_up(preprocessing, preprocessing.width)
    if not preprocessing.classes:
        model.partial_fit(x, y)
    else:
        model.partial_fit(x, y, classes=np.unique(y))
        model.classes_ = model._label_binarizer.classes_ = np.sort(preprocessing.class_values())
    weights, biases = (_sorted_classes(preprocessing, each) for each in last)
    model.coefs_, model.intercepts_ = map(list, zip(*hidden, (weights, biases), strict=True))
    for made_up in ("_optimizer", "_best_coefs", "_best_intercepts", "_random_state"):
        vars(model).pop(made_up, None)
    return model


def _trees(preprocessing: Preprocessing, trees: TreeEnsemble) -> Any:
    features = _in_order(preprocessing)
    levels = {each.name: len(each.levels) for each in features if isinstance(each, Category)}
    for name, count in levels.items():
        if count > MAX_TREE_LEVELS:
            raise ModelError(
                f"The column {name!r} has {count} levels, and scikit-learn's trees take up to "
                f"{MAX_TREE_LEVELS}. Use --to onnx, or p2pnode.load."
            )
    x, y = _made_up(preprocessing, len(features))
    x[:, : len(levels)] = np.arange(len(x))[:, None] % np.array(list(levels.values()), int)
    classes = preprocessing.classes
    kind = ensemble.HistGradientBoostingClassifier if classes else ensemble.HistGradientBoostingRegressor
    model = kind(max_iter=1, categorical_features=list(range(len(levels))) or None).fit(x, y)
    model._preprocessor = None  # the pipeline's levels are already indices
    del model._feature_subsample_rng
    if classes:
        model.classes_ = np.sort(preprocessing.class_values())

    places = np.array([features.index(each) for each in preprocessing.features])
    roots = trees.roots.ravel()
    ends = dict(zip(roots.tolist(), [*roots[1:].tolist(), len(trees.feature)], strict=True))
    # Of many classes, the trees change places. Of two, the leaves change sign.
    many = len(trees.baseline) > 1
    rounds = _sorted_classes(preprocessing, trees.roots) if many else trees.roots
    values = trees.value if many else _sorted_classes(preprocessing, trees.value)
    model._predictors = [
        [_tree(trees, values, places, slice(root, ends[root])) for root in each] for each in rounds.tolist()
    ]
    model._baseline_prediction = _sorted_classes(preprocessing, trees.baseline)[None, :]
    model.max_iter = len(rounds)
    return model


def _tree(trees: TreeEnsemble, values: Floats, places: Any, own: slice) -> Any:
    nodes = np.zeros(own.stop - own.start, PREDICTOR_RECORD_DTYPE)
    nodes["is_leaf"] = is_leaf = trees.feature[own] == LEAF
    nodes["value"], nodes["feature_idx"] = values[own], places[trees.feature[own]]
    nodes["num_threshold"], nodes["missing_go_to_left"] = trees.threshold[own], trees.gap_left[own]
    nodes["left"] = np.where(is_leaf, 0, trees.left[own] - own.start)
    nodes["right"] = nodes["left"] + ~is_leaf
    sets: list[NDArray[np.uint32]] = []
    for at in np.flatnonzero(~is_leaf).tolist():
        nodes["depth"][[nodes["left"][at], nodes["right"][at]]] = nodes["depth"][at] + 1
        if len(levels := trees.levels_left(own.start + at)):
            nodes["is_categorical"][at], nodes["bitset_idx"][at] = 1, len(sets)
            sets.append(np.packbits(np.isin(np.arange(256), levels), bitorder="little").view("<u4"))
    bitsets = np.array(sets, np.uint32).reshape(-1, 8)
    return TreePredictor(nodes, bitsets, bitsets)
