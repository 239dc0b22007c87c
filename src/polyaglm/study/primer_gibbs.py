"""The primer's Gibbs sampler."""

from polyaglm.algebra.priors import Normal
from polyaglm.fit.summary import summarise
from polyaglm.model.linear import Model
from polyaglm.study.primer import basis
from polyaglm.study.stage import Result


def gibbs(data: Result, prior_precision: float, sweeps: int, burn_in: int, chains: int, seed: int) -> Result:
    """Keeps the burn-in, for the figures, and ω at about 60 sweeps of the first chain.

    That chain's start is run again for ω, which for every sweep of a long run would not fit in memory.
    """
    model = Model.from_arrays(basis(data["x"]), data["y"], prior=Normal(0, precision=prior_precision))
    fit = model.sample(sweeps, warmup=0, chains=chains, seed=seed, method="gibbs")
    first = model.sample(min(sweeps, 5000), warmup=0, chains=1, seed=seed, method="gibbs", keep_omega=True)
    stride = max(first.x.shape[1] // 60, 1)
    table = summarise(["β₀", "β₁", "β₂"], fit.x[:, burn_in:].reshape(-1, 3), 0.95, chains)
    omega = {"omega": first.omega[0, ::stride], "omega_sweeps": list(range(1, first.x.shape[1] + 1, stride))}  # type: ignore[index]
    return {"draws": fit.x, "burn_in": burn_in, "summary": table.to_dict("list"), **omega}
