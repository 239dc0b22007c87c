import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from scipy.special import expit

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(2027)


@pytest.fixture
def trial():
    """A small multi-centre trial with a response of every family."""
    rng, n = np.random.default_rng(1), 300
    table = pd.DataFrame(
        {
            "age": rng.normal(50, 10, n),
            "site": rng.choice(["a", "b", "c"], n),
            "treated": rng.integers(0, 2, n),
            "centre": rng.choice([f"c{j}" for j in range(12)], n),
            "years": rng.uniform(0.5, 3, n),
            "patients": rng.integers(1, 9, n),
        }
    )
    eta = (table.age - 50) / 20 + 0.8 * table.treated - 0.6 * (table.site == "b") - 0.3
    eta += rng.normal(0, 0.6, 12)[pd.factorize(table.centre)[0]]
    table["y"], table["events"] = rng.binomial(1, expit(eta)), rng.binomial(table.patients, expit(eta))
    table["claims"] = rng.negative_binomial(2, 2 / (2 + table.years * np.exp(eta)))
    table["party"] = np.array(["red", "green", "blue"])[(np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(1)]
    return table


@pytest.fixture
def rare_levels():
    """Many rows, of which two sites have few; one of them has no events."""
    rng, n = np.random.default_rng(2), 12_000
    table = pd.DataFrame({"x": rng.normal(3, 1, n), "site": rng.choice(["a", "b"], n)})
    table.loc[:29, "site"], table.loc[30:59, "site"] = "few", "none"
    eta = np.where(table.site == "none", -30, table.x - 5.5 + 0.5 * (table.site == "b"))
    table["y"], table["claims"] = rng.binomial(1, expit(eta)), rng.negative_binomial(1, 1 / (1 + 3 * np.exp(eta)))
    table["party"] = table.y * rng.integers(1, 3, n)
    return table
