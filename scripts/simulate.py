"""Simulate the primer's data."""

from polyaglm.study.primer import simulate
from polyaglm.study.stage import run

run(simulate)
