import matplotlib.pyplot as plt
import numpy as np
import pytest

import methvar as mv


@pytest.fixture
def adata():
    adata = mv.datasets.simulate_peaks(n_peaks=1500, n_replicates=4, offsets=[0.5, -0.5, 0.5, -0.5])
    adata.obs["condition"] = ["a", "a", "b", "b"]
    adata.var["metagene"] = adata.var["true_cluster"] + 0.5
    mv.tl.peak_clusters(adata, n_clusters=range(2, 5))
    return adata


def test_fitted_components_follow_the_histogram(adata):
    ax = mv.pl.peak_degrees(adata)
    observed, *_ = ax.patches[0].get_data()
    *components, total = ax.lines
    assert observed.sum() == 1500
    assert np.abs(total.get_ydata() - observed).sum() < 0.15 * 1500
    centres = [np.average(line.get_xdata(), weights=line.get_ydata()) for line in components]
    np.testing.assert_allclose(centres, (0.55, 0.72, 0.88), atol=0.015)


def test_bic_marks_the_choice(adata):
    ax = mv.pl.peak_bic(adata)
    assert ax.lines[0].get_xdata().tolist() == [2, 3, 4]
    assert ax.lines[-1].get_xydata().tolist() == [[3, 0]]


def test_metagene_profiles_and_shares(adata):
    profiles = mv.pl.metagene(adata).lines[:3]
    np.testing.assert_allclose(
        [line.get_xdata()[line.get_ydata().argmax()] for line in profiles], [0.5, 1.5, 2.5], 0.05
    )
    adata.var["part"] = np.where(adata.var.pop("metagene") < 1, "5'UTR", "CDS")
    heights = [[bar.get_height() for bar in bars] for bars in mv.pl.metagene(adata).containers]
    np.testing.assert_allclose(heights, [[1, 0], [0, 1], [0, 1]], atol=0.05)
    del adata.var["part"]
    with pytest.raises(ValueError, match="annotate_peaks"):
        mv.pl.metagene(adata)


def test_each_condition_gets_a_panel(adata):
    mv.tl.peak_clusters(adata, n_clusters=2, groupby="condition")
    for plot in (mv.pl.peak_degrees, mv.pl.peak_bic, mv.pl.metagene):
        assert [ax.get_title() for ax in plot(adata)] == ["a", "b"]
        _, ax = plt.subplots()
        assert plot(adata, group="b", ax=ax) is ax
        with pytest.raises(ValueError, match="Set `group`"):
            plot(adata, ax=ax)
        with pytest.raises(ValueError, match=r"tl.peak_clusters"):
            plot(adata, key="other")
