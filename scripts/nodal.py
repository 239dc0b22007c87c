"""Repeat the published Nodal benchmark."""

from polyaglm.study.binomial import nodal
from polyaglm.study.stage import run

run(nodal)
