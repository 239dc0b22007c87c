"""Run the primer's CAVI."""

from polyaglm.study.primer_cavi import cavi
from polyaglm.study.stage import run

run(cavi)
