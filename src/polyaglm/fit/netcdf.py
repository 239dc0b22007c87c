"""Nested plain data with arrays in it, as one checksummed netCDF file. docs/format.md describes it."""

import hashlib
import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from polyaglm.runtime.files import atomic
from polyaglm.runtime.limits import check_room

FORMAT_VERSION = 2
DIGEST = "polyaglm_sha256"  # the attribute that holds the checksum of the variables


def _pack(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """`value` for JSON, with its arrays moved to `arrays`. A dict becomes pairs, since its keys may be numbers."""
    if isinstance(value, np.ndarray) and value.ndim:
        name = name if name.isidentifier() else "array"
        name = f"{name}{len(arrays)}" if name in arrays else name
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
    if count == 3:
        return ["chain", "draw", "parameter" if name == "draws" else f"{name}_0"]
    return [f"{name}_{j}" for j in range(count)]


def write(content: dict[str, Any], parameters: list[str], path: str | os.PathLike[str]) -> None:
    """`parameters` label the last axis of content["draws"].

    The file is built in memory, because HDF5 crashes the interpreter after a write of its own has failed.
    """
    from importlib.metadata import version

    import h5py
    import xarray as xr

    variables: dict[str, Any] = {}
    variables["description"] = np.frombuffer(json.dumps(_pack(content, "", variables)).encode(), np.uint8)
    attributes = {"polyaglm_format": FORMAT_VERSION, "polyaglm_version": version("polyaglm")}
    labelled = {name: (_dimensions(name, values.ndim), values) for name, values in variables.items()}
    labels = np.array([name.replace("\0", "") for name in parameters], dtype=object)  # HDF5 ends text at a null
    image = io.BytesIO()
    xr.Dataset(labelled, {"parameter": labels}, attributes).to_netcdf(image, engine="h5netcdf")
    with h5py.File(image, "r+") as stored:
        stored.attrs[DIGEST] = np.bytes_(_digest(variables))  # xarray would give it a variable length: see `read`
    try:
        with atomic(path) as temporary:
            temporary.write_bytes(image.getbuffer())
    except OSError as error:
        message = f"Could not write {path}: {error.strerror}. The fit is unharmed, and can be saved elsewhere."
        raise OSError(error.errno, message) from None


@contextmanager
def refusing_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{file.name} is not a saved polyaglm fit, or is damaged: {error!r}") from None


def read(file: Path) -> tuple[int, dict[str, Any]]:
    """The format's version, and the description with its arrays in place, once they match the checksum.

    It uses h5py and touches nothing of variable length, as netCDF's readers would. HDF5 keeps such values in a heap
    that it does not check, and loops for ever if that is damaged.
    """
    import h5py

    with refusing_damage(file):
        stored = h5py.File(file, "r")
    with stored:
        with refusing_damage(file):
            found = int(np.asarray(stored.attrs["polyaglm_format"]).item())
            datasets = {"description": stored["description"]}

            def note(item: dict[str, Any]) -> None:  # listing a damaged file's variables crashes HDF5 1.14
                if "array" in item:
                    datasets[item["array"]] = stored[item["array"]]

            json.loads(datasets["description"][()].tobytes(), object_hook=note)
        if found > FORMAT_VERSION:
            raise ValueError(f"{file.name} has format version {found}, from a later polyaglm. Upgrade to open it.")
        check_room(sum(each.size for each in datasets.values()), "The stored draws", "Open it with more memory.")
        with refusing_damage(file):
            variables = {name: each[()] for name, each in datasets.items()}
            content = _unpack(json.loads(variables["description"].tobytes()), variables)
            digest = stored.attrs.get(DIGEST)
    if (found > 1 or digest is not None or "checksummed" in content) and digest != _digest(variables):
        raise ValueError(f"{file.name} is damaged: it does not match its checksum. Restore a copy, or fit again.")
    return found, content
