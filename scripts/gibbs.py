"""Run the primer's Gibbs sampler."""

from polyaglm.study.primer_gibbs import gibbs
from polyaglm.study.stage import run

run(gibbs)
