"""Every plot renders any name, acts on its options or refuses them, and copes with little to draw."""

import containers
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import methvar as mv
from methvar.pl._text import shortened

NAMES = ["$x^$", "_under/{0}", "W" + "long " * 60, "λ\tж " + "神经元" * 20]
COLUMN = "_$by^$ 类型 {}"


def texts(result):
    figure = np.ravel(result)[0].get_figure()
    figure.canvas.draw()  # bad maths, a missing glyph and a collapsed layout all fail here
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


@pytest.fixture(scope="module")
def mdata():
    mdata = mv.datasets.simulate_rna(80, 120, linked_share=0.3)
    met, rna = mdata["met"], mdata["rna"]
    rna.var_names = met.var["gene"] = [*NAMES, *rna.var_names[4:]]
    met.var_names = ["twice", "twice", *met.var_names[2:]]
    met.obs[COLUMN] = met.obs["stage"].cat.rename_categories(NAMES)
    met.var["class"] = np.tile(NAMES, 30)
    met.obsm["X_umap"] = np.random.default_rng(0).normal(size=(80, 2))
    mv.pp.qc(met)
    mv.tl.fit(met, trend_key="class")
    mv.tl.hvf(met, n_top=10)
    mv.tl.diff(met, COLUMN, reference=NAMES[3])
    mv.tl.rna_variability(rna, min_mean=0)
    return mdata


PLOTS = {
    "qc": {"groupby": COLUMN},
    "heatmap": {"features": NAMES, "groupby": COLUMN},
    "marker_heatmap": {},
    "umap": {"color": [COLUMN, *NAMES]},
    "dotplot": {"features": {NAMES[0]: NAMES[:2], NAMES[3]: NAMES[2:]}, "groupby": COLUMN},
    "feature_rates": {"feature": NAMES[0]},
    "volcano": {"labels": NAMES, "group": NAMES[2]},
    "ma": {"labels": NAMES},
    "mean_overdispersion": {"labels": NAMES},
    "residual_overdispersion": {"labels": NAMES},
    "tail_probability": {"labels": NAMES},
    "rna_link": {"labels": NAMES},
    "rna_gene": {"gene": NAMES[0], "groupby": COLUMN},
}


@pytest.mark.parametrize("plot", PLOTS)
def test_any_name_is_drawn_as_it_is(mdata, plot):
    shown = " ".join(texts(getattr(mv.pl, plot)(mdata, mod="met", **PLOTS[plot])))
    assert all(name in shown for name in ("$x^$", "_under/{0}", "Wlong long", "λ"))


def test_names_of_conditions_parts_modalities_and_profiles(tmp_path):
    peaks = mv.datasets.simulate_peaks(n_peaks=300, n_replicates=4)
    peaks.obs["condition"], peaks.var["part"] = np.repeat(NAMES[::3], 2), np.tile(NAMES, 75)
    mv.tl.peak_clusters(peaks, n_clusters=2, groupby="condition")
    for plot in (mv.pl.peak_degrees, mv.pl.peak_bic, mv.pl.metagene):
        assert "$x^$" in texts(plot(peaks))

    cells = mv.datasets.simulate_cell_types(30, 100)
    both = containers.as_mudata(**{"_a": cells[:, :50].copy(), "$x^$": cells[:, 50:].copy()})
    mv.tl.embed(both, mod=["_a", "$x^$"], n_comps=2)
    assert {"_a", "$x^$"} <= set(texts(mv.pl.variance_explained(both)))

    for cell in "abcd":
        (tmp_path / f"{cell}.cov").write_text("chr1\t851\t851\t100\t2\t0\n")
    store = mv.io.import_calls(sorted(tmp_path.glob("*.cov")), tmp_path / "sites")
    profile = mv.tl.site_profile(store, pd.DataFrame({"chrom": ["chr1"], "start": [1000], "end": [1001]}))
    profile.obs[COLUMN] = NAMES
    assert set(NAMES[:2]) <= set(texts(mv.pl.site_profile(profile, groupby=COLUMN)))
    assert set(NAMES[:2]) <= set(texts(mv.pl.locus(store, "chr1:800-900", groupby=NAMES)))


def test_long_names_stay_apart():
    first, second, again = shortened(["x" * 40 + middle + "y" * 40 for middle in "aba"])
    assert first == again != second
    assert len(first) < 40


@pytest.mark.parametrize("plot", ["qc", "heatmap", "feature_rates", "rna_gene"])
@pytest.mark.parametrize("groups", [["unlabelled"] * 79 + [None], ["rest"] * 80, [f"cell {n}" for n in range(80)]])
def test_one_group_or_very_many(mdata, plot, groups):
    met = mdata["met"][:, list(range(1, 120))].copy()
    met.obs["group"] = groups
    options = {"feature_rates": {"feature": "Gene9"}, "rna_gene": {"gene": "Gene9", "rna": mdata["rna"]}}
    assert any(groups[0] in text for text in texts(getattr(mv.pl, plot)(met, groupby="group", **options.get(plot, {}))))


@pytest.mark.parametrize("context", ["CG", "CH"])
def test_nothing_observed_is_drawn_blank(context):
    adata = containers.from_counts(np.zeros((6, 3), int), np.zeros((6, 3), int))
    adata.obs["group"], adata.var["context"] = list("aabbcc"), context
    assert "a (0)" in texts(mv.pl.feature_rates(adata, "0", groupby="group"))
    assert "6 cells" in texts(mv.pl.heatmap(adata, features=["0"]))
    with pytest.raises(ValueError, match="no covered features"):
        mv.pl.heatmap(adata)


@pytest.mark.parametrize("context", ["CG", "CH"])
def test_a_group_that_was_not_tested(context):
    adata = mv.datasets.simulate_groups(20, 40, changed=0)
    adata.obs["group"], adata.var["context"] = ["lone", *adata.obs["group"][1:]], context
    with pytest.warns(UserWarning, match="not tested"):
        mv.tl.diff(adata, "group")
    for plot in (mv.pl.volcano, mv.pl.ma):
        assert "No feature was tested" in texts(plot(adata, group="lone", labels=["feature_1"]))
    with pytest.raises(ValueError, match="No feature is called"):
        mv.pl.marker_heatmap(adata, groups="lone")


@pytest.mark.parametrize(
    "plot", [*sorted(set(PLOTS) - {"qc", "rna_gene", "umap", "dotplot"}), "efdr", "convergence", "estimated_vs_true"]
)
@pytest.mark.parametrize("key", ["typo", "qc"])
def test_a_key_that_names_no_such_result_is_refused(mdata, plot, key):
    options = {"feature": "Gene9", "groupby": "stage"} if plot == "feature_rates" else {}
    with pytest.raises(ValueError, match=f"'{key}'"):
        getattr(mv.pl, plot)(mdata, mod="met", key=key, **options)


def test_calls_are_not_drawn_beside_other_labels(mdata):
    met = mdata["met"][:, list(range(1, 120))].copy()
    met.obs[COLUMN] = met.obs[COLUMN].to_numpy()[::-1]
    for plot in (mv.pl.marker_heatmap, lambda adata: mv.pl.feature_rates(adata, "Gene9")):
        with pytest.raises(ValueError, match="have changed"):
            plot(met)


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        ("heatmap", {"features": ["Gene9"], "n_top": 3}, "`n_top` has no effect"),
        ("heatmap", {"features": ["Gene9"], "mask_var": "linked"}, "`mask_var` has no effect"),
        ("heatmap", {"features": ["Gene9"], "key": "typo"}, "`key` has no effect"),
        ("mean_overdispersion", {"label_key": "class"}, "`label_key` has no effect"),
        ("volcano", {"labels": 0, "label_key": "class"}, "`label_key` has no effect"),
        ("volcano", {"labels": 2.5}, "whole number"),
        ("qc", {"kind": "features", "groupby": "stage"}, "`groupby` has no effect"),
        ("feature_rates", {"feature": "twice"}, "var_names_make_unique"),
        ("estimated_vs_true", {"truth": "class"}, "no number"),
        ("rna_gene", {"gene": "Gene9", "rna_key": "typo"}, "typo"),
        ("efdr", {"ax": [1, 2]}, "`ax` must be"),
    ],
)
def test_options_without_effect_are_refused(mdata, plot, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(mv.pl, plot)(mdata, mod="met", **options)
    assert not plt.get_fignums()
