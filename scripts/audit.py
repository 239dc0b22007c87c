"""Test the draws against the cdf over a grid of shapes and tilts."""

from polyaglm.study.audit import audit
from polyaglm.study.stage import run

run(audit)
