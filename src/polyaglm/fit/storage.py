"""A fit as one netCDF file: arrays, and a JSON description. docs/format.md describes it."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from polyaglm.data.arrays import ArrayEncoder
from polyaglm.data.kernels import ProcessEncoder
from polyaglm.data.response import Response
from polyaglm.data.tables import TableEncoder
from polyaglm.fit.parts import Gaussian, Spec
from polyaglm.runtime.files import atomic
from polyaglm.runtime.limits import check_room

if TYPE_CHECKING:
    from polyaglm.fit.fit import Fit

FORMAT_VERSION = 1
ENCODERS: dict[str, Any] = {"table": TableEncoder, "array": ArrayEncoder, "process": ProcessEncoder}


def _pack(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """`value` for JSON, with its arrays moved to `arrays`. A dict becomes pairs, since its keys may be numbers."""
    if isinstance(value, np.ndarray) and value.ndim:
        name = name if name not in arrays and name.isidentifier() else f"array{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, dict):
        return {"pairs": [[key, _pack(each, str(key), arrays)] for key, each in value.items()]}
    if isinstance(value, (list, tuple)):
        return [_pack(each, name, arrays) for each in value]
    return value.item() if isinstance(value, (np.generic, np.ndarray)) else value


def _unpack(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return [_unpack(each, arrays) for each in value]
    if isinstance(value, dict) and "array" in value:
        return np.asarray(arrays[value["array"]].values, dtype=float)
    return {key: _unpack(each, arrays) for key, each in value["pairs"]} if isinstance(value, dict) else value


def save(fit: "Fit", path: str | os.PathLike[str]) -> None:
    from importlib.metadata import version

    import xarray as xr

    spec, arrays = fit.spec, {}  # type: ignore[var-annotated]
    kind = next(name for name, each in ENCODERS.items() if isinstance(spec.encoder, each))
    content = {
        "x": fit.x,
        "theta": fit.theta,
        "omega": fit.omega,
        "gaussian": fit.gaussian and fit.gaussian._asdict(),
        "info": fit.info | ({"checksum": fit.training.checksum()} if fit.training else {}),
        "spec": vars(spec)
        | {"encoder": [kind, spec.encoder.state()], "response": asdict(spec.response), "notes": fit.notes},
    }
    text = json.dumps(_pack(content, "", arrays))
    variables = {"description": (["description_byte"], np.frombuffer(text.encode(), np.uint8))}
    for name, values in arrays.items():
        drawn = name in ("x", "theta", "omega")
        variables[name] = (
            ["chain", "draw", f"{name}_0"] if drawn else [f"{name}_{j}" for j in range(values.ndim)],
            values,
        )
    attributes = {"polyaglm_format": FORMAT_VERSION, "polyaglm_version": version("polyaglm")}
    with atomic(path) as temporary:
        xr.Dataset(variables, attrs=attributes).to_netcdf(temporary, engine="h5netcdf")


def load(path: str | os.PathLike[str], model: Any = None) -> "Fit":
    """Open a saved fit. The file holds no training rows: for LOO and the like, also pass the `model` that made it."""
    import xarray as xr

    from polyaglm.fit.fit import Fit

    file = Path(path).expanduser().resolve(strict=True)
    try:
        with xr.open_dataset(file, engine="h5netcdf", decode_cf=False, phony_dims="sort") as stored:
            found = int(stored.attrs["polyaglm_format"])
            check_room(stored.nbytes / 8, "The stored draws", "Open it on a larger machine.")
            if found <= FORMAT_VERSION:
                content = _unpack(json.loads(stored["description"].values.tobytes()), stored)
                kind, state = content["spec"]["encoder"]
                parts = {"encoder": ENCODERS[kind](**state), "response": Response(**content["spec"]["response"])}
                spec, gaussian = (
                    Spec(**content["spec"] | parts),
                    content["gaussian"] and Gaussian(**content["gaussian"]),
                )
    except (OSError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"{file.name} is not a saved polyaglm fit, or is damaged: {error!r}") from None
    if found > FORMAT_VERSION:
        raise ValueError(f"{file.name} has format version {found}, from a later polyaglm. Upgrade to open it.")
    training, checksum = model and model.training, content["info"].get("checksum")
    if training and checksum not in (None, training.checksum()):
        raise ValueError(f"{file.name} was not fitted from this model: the responses differ.")
    if model is not None and any(
        getattr(model.spec, key) != getattr(spec, key) for key in ("title", "response", "rows", "priors")
    ):
        raise ValueError(f"{file.name} was not fitted from this model: the formula, rows or priors differ.")
    return Fit(spec, content["x"], content["theta"], content["info"], gaussian, content["omega"], training)
