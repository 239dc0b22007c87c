"""Compute the worked binomial cases, and run samplers with the classic mistakes."""

from polyaglm.study.binomial import mistakes
from polyaglm.study.stage import run

run(mistakes)
