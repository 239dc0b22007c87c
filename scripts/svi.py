"""Follow SVI's test loss on a large real set."""

from polyaglm.study.processes import svi
from polyaglm.study.stage import run

run(svi)
