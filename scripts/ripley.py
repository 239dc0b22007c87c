"""Fit Ripley's data with a Gaussian process."""

from polyaglm.study.processes import ripley
from polyaglm.study.stage import run

run(ripley)
