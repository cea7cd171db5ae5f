"""MeRIP-seq peaks: simulated, and from a Mettl3 knockout."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import expit, logit

from methvar._checks import check_between, check_integer
from methvar._data import Seed
from methvar._docs import documented
from methvar.core.peaks.likelihood import draw_ip


@documented
def simulate_peaks(
    n_replicates: int = 6,
    n_peaks: int = 5000,
    *,
    degrees: Sequence[float] = (0.55, 0.72, 0.88),
    weights: Sequence[float] | None = None,
    precision: float | Sequence[float] = 60.0,
    spread: float = 0.0,
    offsets: Sequence[float] | None = None,
    depth: float = 200.0,
    rng: Seed = 0,
) -> AnnData:
    """Simulate IP and input reads for m6A peaks in known clusters.

    Without `spread` and `offsets`, this is the beta-binomial mixture of Cui et al. (2016).

    Parameters
    ----------
    n_replicates, n_peaks
        The size of the result.
    degrees
        Each cluster's methylation degree: its share of IP reads.
    weights
        The clusters' relative sizes; equal by default.
    precision
        Alpha plus beta of the beta distribution from which a replicate draws its degree: one, or one per cluster.
    spread
        The standard deviation of logit degree between the peaks of a cluster.
    offsets
        A shift of logit degree for each replicate.
    depth
        The median peak's IP plus input reads per replicate. Depths are log-normal between peaks.
    {rng}

    Returns
    -------
    Replicates x peaks with ``layers["mc"]`` (IP) and ``layers["cov"]`` (IP plus input), and the truth in
    ``var["true_cluster"]`` (a position in `degrees`), ``var["true_degree"]`` and ``obs["true_offset"]``.

    Examples
    --------
    >>> import methvar as mv
    >>> mv.datasets.simulate_peaks(n_peaks=100, n_replicates=2, spread=0.1, offsets=[-0.3, 0.3]).shape
    (2, 100)
    """
    check_integer("n_peaks", n_peaks)
    check_integer("n_replicates", n_replicates)
    check_integer("len(degrees)", len(degrees))
    check_between("spread", spread, 0, closed=True)
    check_between("depth", depth, 0, 1e7)
    means = _numbers("degrees", degrees, len(degrees), 0, 1)
    shares = _numbers("weights", 1 if weights is None else weights, len(means), 0, np.inf)
    precisions = _numbers("precision", precision, len(means), 0, np.inf)
    shifts = _numbers("offsets", 0 if offsets is None else offsets, n_replicates, -10, 10)

    generator = np.random.default_rng(rng)
    cluster = generator.choice(len(means), n_peaks, p=shares / shares.sum())
    level = generator.normal(logit(means[cluster]), spread)
    total = generator.poisson(depth * generator.lognormal(0, 0.8, n_peaks), (n_replicates, n_peaks))
    ip = draw_ip(generator, total, shifts[:, None] + level, np.log(precisions[cluster]))
    var = {"context": "m6A", "unit": "reads", "true_cluster": cluster, "true_degree": expit(level)}
    return AnnData(
        obs=pd.DataFrame({"true_offset": shifts}, index=[f"rep{index + 1}" for index in range(n_replicates)]),
        var=pd.DataFrame(var, index=[f"peak{index + 1}" for index in range(n_peaks)]),
        layers={"mc": ip, "cov": total},
    )


def _numbers(name: str, values: float | Sequence[float], length: int, low: float, high: float) -> np.ndarray:
    if np.shape(values) not in ((), (length,)):
        raise ValueError(f"`{name}` has {np.size(values)} values; give {length}.")
    for value in np.ravel(values):
        check_between(name, value.item(), low, high)
    return np.full(length, values, float)


def mettl3() -> AnnData:
    """Load m6A peaks of mouse embryonic stem cells with and without Mettl3.

    The experiment is by Batista et al. (2014). McIntyre et al. (2020) called and counted the peaks, on mm10. The
    first call downloads 4 MB from their repository.

    Returns
    -------
    4 replicates x 14,158 peaks, with ``layers["mc"]`` (IP), ``layers["cov"]`` (IP plus input) and
    ``obs["condition"]``: control or knockout. ``var`` has coordinates as published, and McIntyre et al.'s ``gene``
    and ``part``: 5'UTR, exon, 3'UTR, intron or intergenic.

    Examples
    --------
    >>> import methvar as mv
    >>> mv.datasets.mettl3().shape
    (4, 14158)
    """
    from methvar.io.merip.table import read_merip

    from ._fetch import fetch

    columns = [f"{condition}_{{}}{number}" for condition in ("control", "treatment") for number in ("", ".1")]
    ip, background = ([name.format(kind) for name in columns] for kind in ("IP", "input"))
    adata = read_merip(fetch("mettl3_counts.txt"), ip=ip, input=background)
    adata.obs_names = ["control_1", "control_2", "knockout_1", "knockout_2"]
    adata.obs["condition"] = pd.Categorical(["control", "control", "knockout", "knockout"])
    peaks = pd.read_csv(fetch("mettl3_peaks.txt"), sep="\t").set_axis(adata.var_names)
    peaks = peaks.rename(columns={"seqnames": "chrom", "main.gene": "gene"})
    parts = {"utr5": "5'UTR", "exon": "exon", "utr3": "3'UTR", "intron": "intron", "intergenic": "intergenic"}
    peaks["part"] = pd.Categorical(peaks["annot"].str.rstrip("*").map(parts), list(parts.values()))
    adata.var = peaks[["chrom", "start", "end", "strand", "gene", "part"]].join(adata.var)
    return adata
