"""The description of a fit in an earlier format, as the current format has it."""

from typing import Any


def from_version_1(spec: dict[str, Any]) -> dict[str, Any]:
    """Its x and θ are already arranged as `Layout` arranges them, on the user's own columns."""
    (kind, state), family = spec.pop("encoder"), spec.pop("response")
    if kind == "table":
        groups = [dict(zip(("products", "by", "levels"), each, strict=True)) for each in state.pop("varying")]
        state |= {
            "fixed": {"products": state["fixed"]},
            "random": [("group", each) for each in groups],
            "meanings": None,
        }
    trials = family["trials"] if kind == "table" and isinstance(family["trials"], str) else None
    learned = {"response": family["name"], **{key: family[key] for key in ("event", "classes", "trials")}}
    return spec | {"encoder": (kind, state), "family": (family["family"], learned), "counting": {"trials": trials}}
