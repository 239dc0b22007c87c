"""A whole new process on wells, from import to summary, on every core and with warm caches; and the first compile."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from common import fastest, record, timed

from polyaglm.study.datasets import CASES

READ = """import pandas as pd
data, formula = pd.read_csv("wells.csv"), "switch ~ arsenic + distance + education + association"
"""
PROGRAMS = {
    "polyaglm": "import polyaglm as pg; print(pg.Model(formula, data, prior=pg.Normal(0, 2.5)).sample().summary())",
    "NumPyro": """
import os, jax, numpyro
numpyro.set_host_device_count(4)
jax.config.update("jax_compilation_cache_dir", "jax")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
X = data[["arsenic", "distance", "education"]].assign(one=1, association=data.association == "yes")
X = X.to_numpy(float).T.copy()
y = (data.switch == "yes").to_numpy(float)
def model():
    eta = numpyro.sample("beta", numpyro.distributions.Normal(0, 2.5).expand([5])) @ X
    numpyro.factor("y", y @ eta - jax.numpy.logaddexp(0, eta).sum())
kernel = numpyro.infer.NUTS(model, dense_mass=True)
mcmc = numpyro.infer.MCMC(kernel, num_warmup=500, num_samples=1000, num_chains=4, progress_bar=False)
mcmc.run(jax.random.key(0)); mcmc.print_summary()""",
    "Bambi": """
import arviz, bambi
model = bambi.Model(formula.replace("switch", "switch['yes']"), data, family="bernoulli")
print(arviz.summary(model.fit(chains=4, inference_method="nutpie", progressbar=False)))""",
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        CASES["wells"].data().to_csv(f"{folder}/wells.csv", index=False)

        def start(name, **settings):
            command = [sys.executable, "-c", READ + PROGRAMS[name]]
            subprocess.run(command, cwd=folder, env=os.environ | settings, check=True, capture_output=True)

        times = dict(zip(PROGRAMS, fastest([partial(start, name) for name in PROGRAMS], 2), strict=True))
        times["polyaglm's first run, compiling"] = timed(partial(start, "polyaglm", NUMBA_CACHE_DIR=f"{folder}/cold"))[
            0
        ]
    record(
        "startup",
        [{"program": name, "seconds": t, "over polyaglm's": t / times["polyaglm"]} for name, t in times.items()],
    )
