import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from drawn import pixels, shades

import methvar as mv


def stored(folder, positions, states, context="CG"):
    """Import cells x sites of 1, 0 or -1 (not covered), in two groups."""
    paths = [folder / f"cell{cell}.cov" for cell in range(len(states))]
    for path, row in zip(paths, states, strict=True):
        calls = zip(positions[row >= 0] + 1, row[row >= 0], strict=True)
        path.write_text("".join(f"chr1\t{at}\t{at}\t{100 * state}\t{state}\t{1 - state}\n" for at, state in calls))
    sheet = pd.DataFrame({"path": paths, "type": np.repeat(["_a$^$", "细胞"], len(states) // 2)})
    return mv.io.import_calls(sheet, folder / "sites", context=context, file_context=context)


@pytest.fixture(scope="module")
def thirds(tmp_path_factory):
    """Store a megabase whose thirds are 10%, 50% and 90% methylated."""
    rng, positions = np.random.default_rng(0), np.arange(0, 999_000, 111)
    states = (rng.random((40, len(positions))) < np.array([0.1, 0.5, 0.9])[positions // 333_000]).astype(int)
    return stored(tmp_path_factory.mktemp("thirds"), positions, np.where(rng.random(states.shape) < 0.4, states, -1))


@pytest.mark.parametrize(("size", "dpi"), [((7, 5), 100), ((7, 5), 160), ((3, 1.2), 40)])
@pytest.mark.parametrize("flank", [8_000, 333_000])
def test_the_shade_is_the_methylated_share_at_any_width_and_size(thirds, size, dpi, flank):
    ax = mv.pl.locus(thirds, "chr1:333000-333001", flank=flank, ax=plt.subplots(figsize=size)[1])
    for side, share in [(-1, 0.1), (1, 0.5)]:
        rgb = pixels(ax, 333_000 + side * flank * np.array([0.05, 0.95]), [0, 39], dpi)
        assert shades(rgb, ax.images[0].cmap).mean() == pytest.approx(share, abs=0.05)


def test_calls_and_tracks_are_in_their_places(tmp_path, monkeypatch):
    store = stored(tmp_path, np.array([100, 400]), np.array([[1, -1], [0, 0], [-1, 1], [1, 1]]))
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "genes.bed").write_text("1\t50\t450\t$x^$\t0\t-\n")
    _, frame = plt.subplots()
    ax = mv.pl.locus("~/sites", "$x^$", flank=50, groupby="type", regions="~/genes.bed", genes="~/genes.bed", ax=frame)
    calls = ax.images[0].get_array()
    assert (calls.shape, calls.count(), ax.get_xlim()) == ((4, 500), 6, (0, 500))
    np.testing.assert_array_equal(calls[:, [100, 400]].filled(-1), [[0, 0], [1, -1], [-1, 1], [1, 1]])
    _, means, track = frame.child_axes
    assert (len(means.lines), len(ax.patches), track.texts[0].get_text()) == (2, 1, "$x^$")
    assert [np.interp(100, *line.get_data()) for line in means.lines] == pytest.approx([0.5, 1])
    for suffix in ("png", "pdf", "svg"):
        frame.figure.savefig(tmp_path / f"locus.{suffix}")
    mv.pl.locus(store, "chr1:90000-91000").figure.canvas.draw()  # no site here
    for bad, message in [("chr9:1-5", "no site"), ("Sox2", "`region`"), ("chr1:0-9,000,000", "limit")]:
        with pytest.raises(ValueError, match=message):
            mv.pl.locus(store, bad)


def test_non_cg_means_are_net_of_the_level(tmp_path):
    # The second group is at four times the first's level, and at half of that in the locus.
    positions = np.arange(0, 200_000, 10)
    rates = np.outer(np.repeat([0.02, 0.08], 10), np.ones(len(positions)))
    rates[10:, positions < 10_000] /= 2
    store = stored(tmp_path, positions, (np.random.default_rng(0).random(rates.shape) < rates).astype(int), "CH")
    for cell_offset, ratio in [(None, 0.5), (False, 2)]:
        _, frame = plt.subplots()
        mv.pl.locus(store, "chr1:0-10000", flank=0, groupby="type", cell_offset=cell_offset, ax=frame)
        first, second = (line.get_ydata().mean() for line in frame.child_axes[1].lines)
        assert second / first == pytest.approx(ratio, rel=0.2)
        assert ("net of cell level" in frame.child_axes[1].get_ylabel()) == (cell_offset is None)
