"""Compare the algorithms from rare events to separation."""

from polyaglm.study.failures import failures
from polyaglm.study.stage import run

run(failures)
