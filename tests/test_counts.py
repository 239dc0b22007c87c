"""What a fit of counts says of itself."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import polyaglm as pg


@pytest.mark.parametrize("mean", [0.02, 3, 500])
def test_a_poisson_fit_notes_overdispersion_and_only_that(mean, rng):
    def notes(rate):
        table = {"x": rng.normal(size=400), "y": rng.poisson(rate, 400)}
        return " ".join(pg.Model("y ~ x", table, family="poisson").approximate("cavi").notes)

    assert not any("too narrow" in notes(mean) for _ in range(20))
    assert "negative_binomial" in notes(rng.gamma(mean / 4, 4, 400)) or mean < 1


def test_a_mean_that_a_few_draws_decide_is_noticed(rng, capsys):
    table = {"x": rng.normal(size=30), "y": rng.poisson(1, 30)}
    fit = pg.Model("y ~ x", table, family="poisson").approximate("cavi")
    fit.predict()
    assert "extreme draws" not in capsys.readouterr().err
    fit.predict({"x": [0, 100]})
    assert "in 1 row a few extreme draws" in capsys.readouterr().err


def test_shrinkage_shows_rates_where_there_is_an_exposure():
    table = pd.DataFrame({"g": list("abc"), "y": [200, 30, 8], "years": [1000, 100, 10]})
    fit = pg.Model("y ~ (1 | g) + offset(log(years))", table, family="poisson").approximate("cavi")
    model, own, *_ = fit.plot.shrinkage().axes[0].lines
    np.testing.assert_allclose(own.get_ydata(), [0.2, 0.3, 0.8])
    assert model.get_ydata()[0] == pytest.approx(0.2, rel=0.1)
    plt.close("all")
