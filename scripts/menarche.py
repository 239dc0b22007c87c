"""Fit the grouped counts of MASS/menarche."""

from polyaglm.study.binomial import menarche
from polyaglm.study.stage import run

run(menarche)
