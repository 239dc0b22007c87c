"""Fill the compiler's cache once, so that jobs which start together do not each compile the same code."""

import polyaglm as pg
from polyaglm.study.stage import run


def warm():
    model = pg.Model.from_arrays([[1, 0], [1, 1], [1, 2]], [1, 0, 1])
    model.sample(draws=1, warmup=0)
    model.approximate("cavi")
    return {}


run(warm)
