import matplotlib.pyplot as plt
import numpy as np
import pytest
from containers import from_counts, with_layout
from scipy.special import expit

import methvar as mv


def line(ax, index=0):
    """Return the positions, estimates and standard errors of one group's bins."""
    means, _, (bars,) = ax.containers[index].lines
    return *means.get_xydata().T, np.array([np.ptp(bar[:, 1]) / 2 for bar in bars.get_segments()])


def test_bins_donors_and_errors_follow_the_cells():
    adata = mv.datasets.simulate_study(n_features=3)
    adata.layers["cov"][:] = 15
    ax = mv.pl.trend(with_layout(adata, "dask"), "feature_1", "age", replicate_key="donor")
    donors = (
        adata.obs.assign(rate=adata.layers["mc"][:, 1] / 15).groupby(["age", "donor"], observed=True)["rate"].mean()
    )
    np.testing.assert_allclose(ax.collections[1].get_offsets()[:, 1], donors, atol=1e-6)
    by_age = donors.groupby("age")
    np.testing.assert_allclose(line(ax), [[3, 10, 17, 24], by_age.mean(), by_age.sem()], atol=1e-6)


def test_uncovered_cells_are_not_drawn_and_thin_ones_weigh_less():
    adata = from_counts([[0], [1], [0], [1]], [[0], [1], [100], [2]])
    adata.obs["x"] = [0, 0, 0, 1]
    ax = mv.pl.trend(adata, "0", "x")
    assert len(ax.collections[0].get_offsets()) == 3
    assert ax.containers[0].lines[0].get_ydata()[0] == pytest.approx(0.25, abs=0.01)


def test_variability_is_net_of_sampling_noise_and_of_donors():
    rng, x, donor = np.random.default_rng(0), np.arange(12_000) // 4000, np.arange(12_000) % 20
    gamma, mu = np.array([0.05, 0.2, 0.4])[x], 0.35 + 0.2 * (donor % 2)
    cov = rng.poisson(np.array([2, 4, 12])[x])
    adata = from_counts(
        rng.binomial(cov, rng.beta(mu * (1 / gamma - 1), (1 - mu) * (1 / gamma - 1)))[:, None], cov[:, None]
    )
    adata.obs["x"], adata.obs["donor"] = x, donor
    _, found, error = line(mv.pl.trend(adata, "0", "x", show="variability", replicate_key="donor"))
    np.testing.assert_allclose(found, [0.05, 0.2, 0.4], atol=0.025)
    assert (error < 0.025).all()


def test_non_cg_rates_are_net_of_the_cells_levels():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 120)
    cov = np.full((120, 40), 5000)
    adata = from_counts(rng.binomial(cov, expit(-4 + 1.5 * x[:, None])), cov)
    adata.obs["x"], adata.var["context"] = x, "CH"
    net, raw = (mv.pl.trend(adata, "0", "x", cell_offset=choice) for choice in (None, False))
    assert np.ptp(line(net)[1]) < 0.1 * np.ptp(line(raw)[1])
    assert "net of cell level" in net.get_ylabel()


def test_features_get_a_panel_each_and_groups_a_line():
    adata = mv.datasets.simulate_study("pseudotime", n_cells=90, n_features=6)
    panels = mv.pl.trend(adata, adata.var_names[:5], "pseudotime", groupby="plate", n_bins=3)
    assert [ax.get_title() for ax in panels] == list(adata.var_names[:5])
    assert [len(line(panels[0], index)[0]) for index in range(2)] == [3, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"Call `methvar\.tl\.diff` first"),
        ({"covariate": "sex"}, "holds labels"),
        ({"covariate": "age", "show": "sd"}, "`show`"),
        ({"covariate": "age", "features": ["feature_0", "feature_1"]}, "with `ax` only one"),
    ],
)
def test_refusals(options, message):
    adata = mv.datasets.simulate_study(n_cells=2, n_features=2)
    with pytest.raises(ValueError, match=message):
        mv.pl.trend(adata, **{"features": "feature_0", "ax": plt.subplots()[1]} | options)
