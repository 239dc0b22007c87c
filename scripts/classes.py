"""Fit three classes by softmax and by one-vs-each."""

from polyaglm.study.processes import classes
from polyaglm.study.stage import run

run(classes)
