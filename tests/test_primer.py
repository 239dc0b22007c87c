"""The published and hand-worked numbers."""

import numpy as np
import pytest

import polyaglm as pg
from polyaglm.study import binomial, identities
from polyaglm.study.comparison import compare
from polyaglm.study.primer import basis, simulate
from polyaglm.study.primer_cavi import cavi
from polyaglm.study.primer_gibbs import gibbs

DATA = simulate(8888, 64)


def test_the_data():
    assert (DATA["x"][0], DATA["x"].sum()) == pytest.approx((0.58877951, 59.885992723), abs=1e-8)


def test_the_comparison():
    bound = cavi(DATA, 2, 1e-12, 1000)
    found = compare(DATA, gibbs(DATA, 2, 5000, 1000, 4, 1), bound, 2)
    assert bound["converged"] and len(bound["path"]["elbo"]) == 62
    assert np.diff(bound["path"]["elbo"]).min() > -1e-12
    assert (bound["elbo"], found["exact"]["log_evidence"]) == pytest.approx((-81.16751954, -80.56490008), abs=1e-7)
    expected = {
        "cavi": [0.14552228, 0.79937044, -0.26749524, 0.21297218, 0.14208212, 0.05547719],
        "exact": [0.14501033, 0.82194167, -0.27765902, 0.22481923, 0.21393689, 0.08165798],
    }
    for name, values in expected.items():
        assert [*found[name]["mean"], *found[name]["sd"]] == pytest.approx(values, abs=2e-8)
    assert np.abs(found["gibbs"]["errors_in_mcse"]).max() < 4
    assert found["gaussian_vi"]["mean"] == pytest.approx([0.145043, 0.821940, -0.277524], abs=2e-6)
    assert found["gaussian_vi"]["sd"] / found["exact"]["sd"] == pytest.approx([0.997, 0.972, 0.971], abs=1e-3)
    assert found["linear_response"]["sd"] / found["exact"]["sd"] == pytest.approx([0.993, 0.991, 0.987], abs=0.01)


@pytest.mark.parametrize("options", [{}, {"accelerate": False}])
def test_the_public_cavi_reaches_the_same_point_and_its_bound_never_falls(options):
    model = pg.Model.from_arrays(basis(DATA["x"]), DATA["y"], prior=pg.Normal(0, cov=np.eye(3) / 2))
    fit = model.approximate("cavi", **options)
    assert fit.converged and fit.elbo == pytest.approx(-81.16751954, abs=1e-7)
    assert fit.summary()["sd"].tolist() == pytest.approx([0.21297218, 0.14208212, 0.05547719], abs=2e-8)
    assert np.diff(fit.elbo_trace).min() > -1e-11
    assert not model.approximate("cavi", max_iterations=3, **options).converged


def test_the_identities_hold_and_a_planted_error_breaks_them(monkeypatch):
    assert [row["holds"] for row in identities.verify()["identities"]] == [True] * 13
    monkeypatch.setattr(identities, "lam", lambda c, right=identities.lam: right(c) * (1 + 1e-6))
    monkeypatch.setattr(identities, "IDENTITIES", identities.IDENTITIES[9:])
    assert [row["holds"] for row in identities.verify()["identities"]] == [False, True, False, False]


def test_worked_cases():
    first, second, third = binomial.worked_cases()
    assert [first[key].item() for key in ("Q", "h", "mean", "covariance")] == pytest.approx(
        [1.55, 1, 0.6452, 0.6452], abs=1e-4
    )
    assert [second[key].item() for key in ("mean", "covariance")] == pytest.approx([2 / 3, 2 / 3])
    assert [*third["Q"].ravel(), *third["h"], *third["mean"]] == pytest.approx([2, 0.5, 0.5, 1.5, 1, 1, 4 / 11, 6 / 11])


@pytest.mark.parametrize(("trials", "events", "kappa", "ways"), [(4, 3, 1, 4), (6, 2, -1, 15)])
def test_a_row_has_the_stated_likelihood_and_omega(trials, events, kappa, ways):
    model = pg.Model.from_arrays([[1]], [events], trials=[trials], prior=pg.Normal(1.3, 1e-6))
    assert np.exp(model.approximate("cavi").elbo) == pytest.approx(
        ways * np.exp(kappa * 1.3) / (2 * np.cosh(0.65)) ** trials
    )
    omega, law = model.sample(5000, method="gibbs", keep_omega=True, seed=0).omega, pg.PolyaGamma(trials, 1.3)
    assert abs(omega.mean() - law.mean()) < 4.5 * law.std() / np.sqrt(omega.size)
    assert model.sample(10, method="gibbs").omega is None


def test_the_update_is_the_joint_density_up_to_a_constant(rng):
    X, omega, kappa, offset = rng.normal(size=(40, 30)), rng.random(40), rng.normal(size=40), rng.normal(size=40)
    mean, precision = rng.normal(size=30), np.eye(30) + 0.5
    law = pg.gaussian_update(X, omega, kappa, pg.Normal(mean, precision=precision), offset)
    gaps = []
    for beta in (law.draw(rng) for _ in range(5)):
        psi = X @ beta + offset
        joint = kappa @ psi - omega @ psi**2 / 2 - (beta - mean) @ precision @ (beta - mean) / 2
        gaps.append(joint + (beta - law.mean) @ np.linalg.solve(law.cov, beta - law.mean) / 2)
    assert np.ptp(gaps) < 1e-8
    white = (np.array([law.draw(rng) for _ in range(500)]) - law.mean) @ law.root
    assert abs(white.var() - 1) < 4.5 * np.sqrt(2 / white.size)


def test_the_classic_mistakes_are_caught():
    found = binomial.mistakes(seed=0, sweeps=3000)
    mean, sd = found["exact"]["mean"][0], found["exact"]["sd"][0]
    for name, chain in found["chains"].items():
        miss = max(abs(chain.mean() - mean), abs(chain.std() - sd)) / (sd / np.sqrt(len(chain) / 3))
        assert (miss < 4.5) == (name == "none")


def test_nodal_has_the_published_ess():
    assert binomial.nodal(seed=1, draws=10_000, runs=10)["ess"]["median"] == pytest.approx(4860, rel=0.1)


def test_the_em_trace_of_durante_and_rigon():
    X = np.column_stack([np.ones(4), [0, 0.001, 100, -1]])
    trials, events, beta, trace = np.array([51, 50, 1, 15]), np.array([1, 0, 0, 10]), np.zeros(2), []
    for _ in range(6000):
        psi = X @ beta
        trace.append(events @ psi - trials @ np.logaddexp(0, psi))
        beta = pg.gaussian_update(X, pg.PolyaGamma(trials, psi).mean(), events - trials / 2, pg.Normal(0, 1e12)).mean
    assert [*trace[:4], trace[-1]] == pytest.approx([-81.09822, -38.81425, -36.77784, -36.33180, -15.155248], abs=1e-5)
    assert beta == pytest.approx([-4.603050, -5.296345], abs=1e-4)
