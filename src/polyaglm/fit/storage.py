"""What a saved fit holds: its model's description, and its draws by name."""

import os
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from polyaglm.data.weights import Counting
from polyaglm.families.known import FAMILIES
from polyaglm.fit import migration, netcdf
from polyaglm.fit.draws import Draws
from polyaglm.fit.layout import Part
from polyaglm.fit.parts import Gaussian, Spec
from polyaglm.runtime.jit import Floats
from polyaglm.terms.matrix import ArrayEncoder
from polyaglm.terms.process import ProcessEncoder
from polyaglm.terms.table import TableEncoder

ENCODERS: dict[str, Any] = {each.kind: each for each in (TableEncoder, ArrayEncoder, ProcessEncoder)}


class Stored(NamedTuple):
    """The first arguments of `Fit`."""

    spec: Spec
    x: Floats
    theta: Floats
    info: dict[str, Any]
    gaussian: Gaussian | None
    omega: Floats | None


def _key(part: Part) -> str:
    return part.prefix + part.term.variable_names()[0]


def _by_name(spec: Spec, x: Floats, theta: Floats) -> dict[str, Any]:
    """The user's parameters; and what else prediction needs, as it was drawn."""
    layout, draws = spec.layout, Draws.of_chains(spec, x, theta)
    return {
        "draws": draws.parameters()[1].reshape(*x.shape[:2], -1),
        "working_fixed": None if spec.encoder.basis is None else x[..., layout.fixed],
        "terms": {_key(part): {"effects": x[..., part.x], "scales": theta[..., part.theta]} for part in layout.parts},
        "own": {name: {"log": theta[..., [j]]} for j, name in enumerate(layout.own_names, layout.own.start)},
    }


def _by_place(spec: Spec, content: dict[str, Any]) -> tuple[Floats, Floats]:
    """x and θ, from what `_by_name` gives."""
    layout, draws, working = spec.layout, content["draws"], content["working_fixed"]
    x, theta = (np.empty((*draws.shape[:2], size)) for size in (layout.sparse.stop, layout.own.stop))
    x[..., layout.fixed] = draws[..., : len(layout.fixed)] if working is None else working
    for part in layout.parts:
        x[..., part.x], theta[..., part.theta] = (content["terms"][_key(part)][each] for each in ("effects", "scales"))
    for j, name in enumerate(layout.own_names, layout.own.start):
        theta[..., [j]] = content["own"][name]["log"]
    return x, theta


def _spec(stored: dict[str, Any]) -> Spec:
    (kind, state), (name, learned) = stored["encoder"], stored["family"]
    rebuilt: dict[str, Any] = {"encoder": ENCODERS[kind](**state), "family": FAMILIES[name](**learned)}
    rebuilt["counting"] = Counting(**stored["counting"])
    return Spec(**stored | rebuilt)


def save(fit: Stored, path: str | os.PathLike[str]) -> None:
    spec = fit.spec
    described = {each.name: getattr(spec, each.name) for each in fields(spec)} | {
        "encoder": [spec.encoder.kind, spec.encoder.state()],
        "family": [spec.family.name, asdict(spec.family)],
        "counting": asdict(spec.counting),
    }
    rest = {"omega": fit.omega, "gaussian": fit.gaussian and fit.gaussian._asdict(), "info": fit.info}
    netcdf.write(_by_name(spec, fit.x, fit.theta) | rest | {"spec": described}, spec.layout.names(), path)


def read(file: Path) -> Stored:
    version, content = netcdf.read(file)
    with netcdf.refusing_damage(file):
        content = migration.from_version_1(content) if version == 1 else content
        name = content["spec"]["family"][0]
    if name not in FAMILIES:
        raise ValueError(f"{file.name} is a fit of the family {name!r}. Import the module that defines it first.")
    with netcdf.refusing_damage(file):
        spec, gaussian = _spec(content["spec"]), content["gaussian"] and Gaussian(**content["gaussian"])
        x, theta = (content["x"], content["theta"]) if version == 1 else _by_place(spec, content)
        return Stored(spec, x, theta, content["info"], gaussian, content["omega"])
