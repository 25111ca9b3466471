"""The saved model: one versioned ``.npz`` with no pickle. docs/saving.md describes the format."""

import json
import os
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._engine.mixture import diagonals, shape_of, squared
from .._engine.online import Stream
from .._engine.stats import Stats
from .._engine.updates.covariance import TYPES
from .._engine.updates.regulariser import Regulariser
from . import attributes, parameters, streaming

if TYPE_CHECKING:
    from .base import MixtureEstimator

FORMAT, VERSION = "gmmfast", 2
_REQUIRED = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")


def _encode(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """JSON for a value. An array goes into `arrays`, and the JSON names it."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if np.isfinite(value) else {"float": str(value)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": _encode(value.get_state(legacy=False), name, arrays)}
    if isinstance(value, dict):
        return {"dict": {k: _encode(v, f"{name}.{k}", arrays) for k, v in value.items()}}
    if isinstance(value, list | tuple):
        items = [_encode(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    array = np.asarray(value)
    if array.dtype == object:
        return {"strings": [str(item) for item in array]}
    arrays[name] = array
    return {"array": name}


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "random_state":
        state = _decode(content, arrays)
        generators = {cls.__name__: cls for cls in np.random.BitGenerator.__subclasses__()}
        random = np.random.RandomState(generators[state["bit_generator"]]())
        random.set_state(state)
        return random
    return {
        "float": lambda: float(content),
        "dict": lambda: {key: _decode(item, arrays) for key, item in content.items()},
        "tuple": lambda: tuple(_decode(content, arrays)),
        "strings": lambda: np.array(content, object),
        "array": lambda: arrays[content],
    }[kind]()


def _classes() -> dict[str, Any]:
    from . import bayesian, gaussian  # they import this module

    return {c.__name__: c for c in (gaussian.GaussianMixture, bayesian.BayesianGaussianMixture)}


def save(model: "MixtureEstimator", path: str | os.PathLike[str]) -> None:
    name, arrays = model._sklearn_class.__name__, dict[str, Any]()
    settings = {key: getattr(model, key) for key in _classes()[name]().get_params()}
    fitted = model._consistent_state()
    chosen, stream = getattr(model, "_regulariser", None), streaming.current_stream(model)
    state = {
        "typical_weight": getattr(model, "_typical_weight", 1.0),
        "regulariser": chosen and chosen._asdict(),
        "stream": stream and stream.stats and stream._asdict() | {"stats": stream.stats._asdict()},
    }
    header: dict[str, Any] = {"format": FORMAT, "version": VERSION, "class": name}
    for part, values in ("settings", settings), ("fitted", fitted), ("state", state):
        header[part] = {key: _encode(value, key, arrays) for key, value in values.items()}
    _restore(header, arrays)  # never replace a good file by one that will not load
    target = Path(path).resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with scratch.open("xb") as file:
            np.savez(file, header=json.dumps(header), **arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def _check(model: Any) -> None:
    """Everything that the kernels will read must have the right shape, and agree."""
    model._validate_params()
    layout, shape = TYPES[model.covariance_type].layout, np.shape(model.means_)
    if shape != (model.n_components, getattr(model, "n_features_in_", shape[-1])):
        raise ValueError(f"means_ has shape {shape}, against n_components and n_features_in_")
    if len(getattr(model, "feature_names_in_", model.means_[0])) != shape[1]:
        raise ValueError("feature_names_in_ does not match means_")
    parameters.weights(model.weights_, shape[0])
    parameters.array(model.means_, shape, "means")
    for name in _REQUIRED[2:]:
        parameters.array(getattr(model, name), attributes.public_shape(layout, *shape), name)
    mixture = model._read()
    factors, covariances = mixture.factors, mixture.covariances
    if (diagonals(factors) <= 0).any() or (mixture.is_square and np.tril(factors, -1).any()):
        raise ValueError("precisions_cholesky_ is not upper triangular with a positive diagonal")
    # precision @ covariance = I, to the rounding of the stored numbers.
    precisions, slack = squared(factors), 1e3 * np.finfo(model.covariances_.dtype).eps
    terms = (precisions * covariances).reshape(*diagonals(factors).shape, -1)
    if (np.abs(terms.sum(2) - 1) > 1e-6 + slack * np.abs(terms).sum(2)).any():
        raise ValueError("covariances_ and precisions_cholesky_ disagree")
    if chosen := model._regulariser:
        parameters.array(chosen.floor, factors.shape[1:2], "regulariser")
    if stream := model._stream:
        expected = [shape[:1], shape, shape_of(layout, *shape), (len(stream.weights), shape[1])]
        for value, wanted in zip([*stream.stats[2:], stream.rows], expected, strict=True):
            if value.shape != wanted or value.dtype != np.float64:
                raise ValueError("the stream's state does not match the model")


def _restore(header: dict[str, Any], arrays: Any) -> Any:
    settings, fitted, state = (
        {key: _decode(value, arrays) for key, value in header[part].items()}
        for part in ("settings", "fitted", "state")
    )
    model = _classes()[header["class"]](**settings)
    model.__dict__.update({key: value for key, value in fitted.items() if key[-1] == "_" != key[0]})
    attributes.note_assignment(model, None)
    chosen, stream = state["regulariser"], state["stream"]
    model._typical_weight = float(state.get("typical_weight", 1.0))  # version 1 has none
    model._regulariser = chosen and Regulariser(**chosen)
    model._stream = stream and Stream(**stream | {"stats": Stats(**stream["stats"])})
    model._stream_stamp = streaming.stamp(model)
    _check(model)
    return model


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``model.save`` wrote. No code in the file is ever run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    model : GaussianMixture or BayesianGaussianMixture

    Raises
    ------
    ValueError
        If the file is truncated, foreign, inconsistent, or from a newer gmmfast.
    """
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
        except Exception as error:  # zipfile, zlib and NumPy each have their own
            raise ValueError(
                f"{path} is truncated, damaged or not a gmmfast model: {error}"
            ) from error
    try:
        header = json.loads(str(arrays["header"]))
        is_ours, version = header["format"] == FORMAT, int(header["version"])
    except (KeyError, TypeError, ValueError):
        is_ours = False
    if not is_ours or version < 1:
        raise ValueError(f"{path} is not a gmmfast model: it has no gmmfast header.")
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than this gmmfast reads ({VERSION}). "
            "Upgrade gmmfast."
        )
    try:
        return _restore(header, arrays)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} holds an inconsistent model: {reason}") from error
