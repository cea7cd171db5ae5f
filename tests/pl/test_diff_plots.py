import numpy as np
import pytest
from drawn import dots, in_order

import methvar as mv
from methvar.pl._common import RED


@pytest.fixture(scope="module")
def adata():
    adata = mv.datasets.simulate_groups(60, 150, odds_ratio=6)
    adata.var["gene"] = [f"Gene{index}" for index in range(150)]
    adata.obs["group"] = adata.obs["group"].cat.rename_categories(["L2/3", "$5$"])
    mv.tl.diff(adata, "group")
    mv.tl.diff(adata, "group", method="fisher", key_added="fisher")
    return adata


@pytest.mark.parametrize("key", ["diff", "fisher"])
def test_volcano_draws_the_calls_and_labels_the_best(adata, key):
    ax, rows = mv.pl.volcano(adata, group="$5$", labels=3, key=key), mv.get.diff(adata, group="$5$", test="mu", key=key)
    higher = rows[rows["significant"] & (rows["effect"] > 0)]
    evidence = higher["evidence"] if key == "diff" else -np.log10(higher["pvalue"])
    np.testing.assert_allclose(dots(ax, RED), in_order(np.column_stack([higher["effect"], evidence])))
    assert sum(len(cloud.get_offsets()) for cloud in ax.collections) == 150
    assert {text.get_text() for text in ax.texts} - {""} == set(rows["gene"][:3])


def test_ma_draws_only_tested_features_against_their_mean(adata):
    ax, rows = mv.pl.ma(adata, test="gamma", labels=0), mv.get.diff(adata, group="L2/3", test="gamma").query("tested")
    drawn = np.vstack([cloud.get_offsets() for cloud in ax.collections])
    np.testing.assert_allclose(np.sort(drawn[:, 0]), np.sort(rows["rate_group"] + rows["rate_reference"]) / 2)
    assert len(rows) < 150


def test_feature_rates_draws_each_covered_cell(adata):
    ax = mv.pl.feature_rates(adata, "Gene4")
    mc, cov = adata.layers["mc"][60:, 4], adata.layers["cov"][60:, 4]
    np.testing.assert_allclose(ax.collections[1].get_offsets()[:, 1], mc[cov > 0] / cov[cov > 0])
    assert ax.get_xticklabels()[1].get_text() == f"$5$ ({(cov > 0).sum()})"


def test_marker_heatmap_shows_each_groups_best_in_turn(adata):
    ax = mv.pl.marker_heatmap(adata, n_top=4, direction="lower")
    calls = mv.get.diff(adata, test="mu", significant=True).query("direction == 'lower'")
    assert [label.get_text() for label in ax.get_yticklabels()] == calls.groupby("group").head(4)["gene"].tolist()
    rates = ax.images[0].get_array()
    assert rates[:4, :60].mean() < rates[:4, 60:].mean()


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        ("volcano", {"test": "epsilon", "key": "fisher"}, "`test` is 'epsilon'"),
        ("ma", {"labels": ["Nothing"]}, "no feature is called"),
        ("feature_rates", {"feature": "Nothing"}, "no feature is called"),
        ("marker_heatmap", {"direction": "up"}, "`direction`"),
    ],
)
def test_bad_choices_are_named(adata, plot, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(mv.pl, plot)(adata, **options)


@pytest.mark.parametrize("plot", [mv.pl.volcano, mv.pl.ma])
def test_a_plot_of_one_group_refuses_all(adata, plot):
    with pytest.raises(ValueError, match="`group` names 'all'"):
        plot(adata, group="all")
