"""A fit as one netCDF file: arrays, and a JSON description. docs/format.md describes it."""

import hashlib
import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from polyaglm.algebra.scales import unconstrained
from polyaglm.data.arrays import ArrayEncoder
from polyaglm.data.kernels import ProcessEncoder
from polyaglm.data.response import Response
from polyaglm.data.tables import TableEncoder
from polyaglm.data.weights import Counting
from polyaglm.fit.parts import Gaussian, Spec, Training
from polyaglm.runtime.files import atomic
from polyaglm.runtime.limits import check_room

if TYPE_CHECKING:
    from polyaglm.fit.fit import Fit

FORMAT_VERSION = 1
DIGEST = "polyaglm_sha256"  # the attribute that holds the checksum of the variables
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
        return np.asarray(arrays[value["array"]], dtype=float)
    return {key: _unpack(each, arrays) for key, each in value["pairs"]} if isinstance(value, dict) else value


def _digest(variables: dict[str, Any]) -> bytes:
    """SHA-256, in hexadecimal, of each variable's name, shape and values."""
    digest = hashlib.sha256()
    for name, values in sorted(variables.items()):
        digest.update(f"{name} {list(values.shape)}\n".encode())
        digest.update(np.ascontiguousarray(values, "<f8").ravel().data)
    return digest.hexdigest().encode()


def _dimensions(name: str, count: int) -> list[str]:
    if name == "description":
        return ["description_byte"]
    drawn = name.removeprefix("working_") in ("x", "theta", "omega")
    return ["chain", "draw", f"{name}_0"] if drawn else [f"{name}_{j}" for j in range(count)]


def _write(variables: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """The file is built in memory, because HDF5 crashes the interpreter after a write of its own has failed."""
    from importlib.metadata import version

    import h5py
    import xarray as xr

    attributes = {"polyaglm_format": FORMAT_VERSION, "polyaglm_version": version("polyaglm")}
    labelled = {name: (_dimensions(name, values.ndim), values) for name, values in variables.items()}
    image = io.BytesIO()
    xr.Dataset(labelled, attrs=attributes).to_netcdf(image, engine="h5netcdf")
    with h5py.File(image, "r+") as stored:
        stored.attrs[DIGEST] = np.bytes_(_digest(variables))  # xarray would give it a variable length: see `_read`
    try:
        with atomic(path) as temporary:
            temporary.write_bytes(image.getbuffer())
    except OSError as error:
        message = f"Could not write {path}: {error.strerror}. The fit is unharmed, and can be saved elsewhere."
        raise OSError(error.errno, message) from None


@contextmanager
def _refusing_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{file.name} is not a saved polyaglm fit, or is damaged: {error!r}") from None


def _read(file: Path) -> dict[str, Any]:
    """The description with its arrays in place, once they match the checksum.

    It uses h5py and touches nothing of variable length, as netCDF's readers would. HDF5 keeps such values in a heap
    that it does not check, and loops for ever if that is damaged.
    """
    import h5py

    with _refusing_damage(file):
        stored = h5py.File(file, "r")
    with stored:
        with _refusing_damage(file):
            found = int(np.asarray(stored.attrs["polyaglm_format"]).item())
            datasets = {"description": stored["description"]}

            def note(item: dict[str, Any]) -> None:  # listing a damaged file's variables crashes HDF5 1.14
                if "array" in item:
                    datasets[item["array"]] = stored[item["array"]]

            json.loads(datasets["description"][()].tobytes(), object_hook=note)
        if found > FORMAT_VERSION:
            raise ValueError(f"{file.name} has format version {found}, from a later polyaglm. Upgrade to open it.")
        check_room(sum(each.size for each in datasets.values()), "The stored draws", "Open it with more memory.")
        with _refusing_damage(file):
            variables = {name: each[()] for name, each in datasets.items()}
            content = _unpack(json.loads(variables["description"].tobytes()), variables)
            digest = stored.attrs.get(DIGEST)
            checksummed = digest is not None or "checksummed" in content
    if checksummed and digest != _digest(variables):
        raise ValueError(f"{file.name} is damaged: it does not match its checksum. Restore a copy, or fit again.")
    return content


def _draws(fit: "Fit") -> dict[str, Any]:
    """x and θ in the user's units; and as they were drawn, if the working columns are not the user's own."""
    draws, encoder = fit.stacked, fit.spec.encoder
    if encoder.basis is None and all(len(term.effects) == 1 for term in encoder.groups):
        return {"x": fit.x, "theta": fit.theta}
    x, theta, place = draws.x.copy(), draws.theta.copy(), 0
    x[:, draws.fixed] = draws.to_user(x[:, draws.fixed])
    for g, (term, root) in enumerate(zip(encoder.groups, draws.group_roots, strict=True)):
        x[:, draws.edges[g] : draws.edges[g + 1]] = draws.effects(g).reshape(len(x), -1)
        own = unconstrained(term.basis @ root)
        theta[:, place : (place := place + own.shape[1])] = own
    return {
        "x": x.reshape(fit.x.shape),
        "theta": theta.reshape(fit.theta.shape),
        "working_x": fit.x,
        "working_theta": fit.theta,
    }


def _spec(stored: dict[str, Any]) -> Spec:
    kind, state = stored["encoder"]
    response = Response(**stored["response"])
    trials = response.trials if kind == "table" and isinstance(response.trials, str) else None
    counting = Counting(**stored.get("counting", {"trials": trials}))
    rebuilt: dict[str, Any] = {"encoder": ENCODERS[kind](**state), "response": response, "counting": counting}
    return Spec(**stored | rebuilt)


def _training(model: Any, spec: Spec, checksum: int | None, name: str) -> Training | None:
    """The model's training rows, as the saved fit encodes them."""
    # A file that does not count its observations has default priors of another rule, which say nothing of its data.
    compared = ["title", "response", "rows", *(["priors"] if spec.counting.observations is not None else [])]
    if model.training and checksum not in (None, model.training.checksum()):
        raise ValueError(f"{name} was not fitted from this model: the responses differ.")
    if any(getattr(model.spec, key) != getattr(spec, key) for key in compared):
        raise ValueError(f"{name} was not fitted from this model: the formula, rows or priors differ.")
    if (training := model.training) is None:
        return None
    offset = None if isinstance(spec.encoder, TableEncoder) else training.rows.offset
    return training._replace(rows=spec.encoder.encode(training.inputs(model.spec.encoder), offset))


def save(fit: "Fit", path: str | os.PathLike[str]) -> None:
    spec, arrays = fit.spec, {}  # type: ignore[var-annotated]
    kind = next(name for name, each in ENCODERS.items() if isinstance(spec.encoder, each))
    content = {
        "checksummed": True,  # so that a file which loses its checksum cannot pass for one that never had any
        **_draws(fit),
        "omega": fit.omega,
        "gaussian": fit.gaussian and fit.gaussian._asdict(),
        "info": fit.info | ({"checksum": fit.training.checksum()} if fit.training else {}),
        "spec": vars(spec)
        | {"encoder": [kind, spec.encoder.state()], "notes": fit.notes}
        | {"response": asdict(spec.response), "counting": asdict(spec.counting)},
    }
    text = json.dumps(_pack(content, "", arrays))
    _write({"description": np.frombuffer(text.encode(), np.uint8)} | arrays, path)


def load(path: str | os.PathLike[str], model: Any = None) -> "Fit":
    """Open a saved fit. The file holds no training rows: for LOO and the like, also pass the `model` that made it."""
    from polyaglm.fit.fit import Fit

    file = Path(path).expanduser().resolve(strict=True)
    content = _read(file)
    with _refusing_damage(file):
        spec, gaussian = _spec(content["spec"]), content["gaussian"] and Gaussian(**content["gaussian"])
    training = None if model is None else _training(model, spec, content["info"].get("checksum"), file.name)
    x, theta = (content.get(f"working_{name}", content[name]) for name in ("x", "theta"))
    return Fit(spec, x, theta, content["info"], gaussian, content["omega"], training)
