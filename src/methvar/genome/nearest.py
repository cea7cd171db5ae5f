"""The nearest of a set of genes to each of a set of regions."""

import numpy as np


def nearest(
    start: np.ndarray, end: np.ndarray, gene_start: np.ndarray, gene_end: np.ndarray, tss: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each region's nearest gene and the distance between their closest bases, which is 0 if they overlap.

    Spans are half-open and on one axis. Ties go to the gene whose `tss` is nearest the region's middle.
    """
    by_start, by_end = np.argsort(gene_start, kind="stable"), np.argsort(gene_end, kind="stable")
    before = by_end[(np.searchsorted(gene_end[by_end], start, side="right") - 1).clip(min=0)]
    after = by_start[np.searchsorted(gene_start[by_start], end).clip(max=len(by_start) - 1)]
    # Of two spans that overlap, one starts inside the other.
    holder, held_gene = _starts_inside(start, end, gene_start)
    holding_gene, held = _starts_inside(gene_start, gene_end, start)
    every = np.arange(len(start))
    region = np.concatenate([every, every, holder, held])
    gene = np.concatenate([before, after, held_gene, holding_gene])

    distance = np.maximum(gene_start[gene] - end[region] + 1, start[region] - gene_end[gene] + 1).clip(min=0)
    off_centre = np.abs(2 * tss[gene] - (start + end - 1)[region])
    best = np.arange(len(region))
    for key in (distance, off_centre, gene):
        least = np.full(len(start), np.iinfo(np.int64).max)
        np.minimum.at(least, region[best], key[best])
        best = best[key[best] == least[region[best]]]
    chosen = np.empty(len(start), np.int64)
    chosen[region[best]] = best
    return gene[chosen], distance[chosen]


def _starts_inside(start: np.ndarray, end: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every pair of a span and a point within it."""
    order = np.argsort(points)
    first, last = np.searchsorted(points[order], [start, end])
    span = np.repeat(np.arange(len(start)), last - first)
    return span, order[np.arange(len(span)) + (last - np.cumsum(last - first))[span]]
