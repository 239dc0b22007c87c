"""Fit the primer's data with a Gaussian process."""

from polyaglm.study.processes import primer_process
from polyaglm.study.stage import run

run(primer_process)
