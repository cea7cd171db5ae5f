"""What the labels of rows mean, and the evidence on which a file is taken for NOMe-seq or for CpGs alone."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from methvar.genome.contexts import overlap, pattern, within
from methvar.genome.sites import POSITION_BITS

_LEAST_GAPS, _MANY_GAPS, _SAMPLE_SITES = 30, 500, 20_000  # those of one read, of many places, and plenty
# Even in CpG islands, under 40% of gaps are so short; between the cytosines of one strand, 60% are.
_SHORT_GAP, _ISLAND_SHORT_GAPS, _MOST_SHORT_GAPS = 5, 0.4, 0.5
# Most cytosines are in CHH, and little methylated. Even maize and beet stay near 40% over all contexts.
_MIXED_RATE = 0.45
# The enzyme of NOMe-seq reaches a fifth or more of GCH. Without it, the base before a cytosine matters little.
_ENZYME_FOLD, _ENZYME_GAIN = 2, 0.05
_Z = 3  # standard errors that rule out chance
_GCH, _HCH = pattern("GCH", offset=1), pattern("HCH", offset=1)


def describer(labels: dict[str, list[str]]) -> Callable[..., int] | None:
    """Return what turns a row's labels into the pattern of a context, given all the values of each column of labels."""
    if "kind" in labels:
        return _classed_context
    if "bases" in labels:
        return partial(_observed, offsets=_cytosine_offsets(labels["bases"]))
    return _motif_context if any("," in code for code in labels.get("code", ())) else None


def shows_enzyme(patterns: Sequence[int], codes: np.ndarray, mc: np.ndarray, cov: np.ndarray) -> bool:
    """Tell whether cytosines outside CpGs are clearly more methylated after a G than after other bases."""
    classes = [np.array([within(found, wanted) for found in patterns]) for wanted in (_GCH, _HCH)]
    if not all(members.any() for members in classes):
        return False
    sample = slice(None, None, len(codes) // _SAMPLE_SITES + 1)
    rates = mc[sample] / cov[sample]
    after_g, others = (rates[members[codes[sample]]] for members in classes)
    if not len(after_g) or not len(others):
        return False
    gain, pooled = after_g.mean() - others.mean(), np.concatenate([after_g, others]).mean()
    standard_error = np.sqrt(pooled * (1 - pooled) * (1 / len(after_g) + 1 / len(others)))
    return gain > max(_ENZYME_GAIN, _Z * standard_error) and after_g.mean() > _ENZYME_FOLD * others.mean()


def check_like_cpg(path: Path, chrom_codes: np.ndarray, pos: np.ndarray, mc: np.ndarray, cov: np.ndarray) -> None:
    """Refuse a file with all cytosines, to which Bismark's ``--CX`` gives the same name as to one with CpGs."""
    places = (chrom_codes[:_SAMPLE_SITES].astype(np.int64) << POSITION_BITS) + pos[:_SAMPLE_SITES]
    if _is_dense(np.diff(np.sort(places, kind="stable"))) and (rate := np.mean(mc / cov)) < _MIXED_RATE:
        raise ValueError(
            f"{path} seems to mix contexts, as after Bismark's --CX: its sites are closer together than CpGs, and only "
            f"{rate:.0%} methylated. Pass `fasta=` to look the contexts up, or `file_context=` if it holds only one."
        )


def _is_dense(steps: np.ndarray) -> bool:
    """Tell whether sites lie closer together than CpGs do."""
    gaps = steps[steps > 1]  # not the two strands of a CpG
    if len(gaps) < _LEAST_GAPS:
        return False
    short = np.mean(gaps <= _SHORT_GAP)
    # A few sites could be one island or one repeat, so they must be beyond chance, and have neighbours as in CC.
    standard_error = np.sqrt(_ISLAND_SHORT_GAPS * (1 - _ISLAND_SHORT_GAPS) / len(gaps))
    is_sure = len(gaps) >= _MANY_GAPS or (short > _ISLAND_SHORT_GAPS + _Z * standard_error and 1 in steps)
    return bool(is_sure and short > _MOST_SHORT_GAPS)


def _letters(bases: str) -> str:
    letters = bases.upper().replace("P", "")  # CpG is CG
    return "CH" if re.fullmatch("NON.?CG", letters) else letters.replace("N", "X")


def _observed(bases: str, offsets: dict[int, int]) -> int:
    letters = _letters(bases)
    return pattern(letters, offset=offsets[len(letters)])


def _cytosine_offsets(labels: list[str]) -> dict[int, int]:
    """Return the number of bases before the cytosine, an option of the tools that write ALLC, by a label's length."""

    def best(some: list[str], preferred: int) -> int:
        offsets = (preferred, *range(max(map(len, some))))
        return max(offsets, key=lambda at: sum(label[at : at + 1] == "C" for label in some))

    letters = list(map(_letters, labels)) or [""]
    lengths = set(map(len, letters))
    usual = best(letters, preferred=int(max(lengths) == 4))  # a contig's end cuts labels short, and moves no cytosine
    return {length: best([label for label in letters if len(label) == length], usual) for length in lengths}


def _classed_context(kind: str, bases: str) -> int:
    """Combine a class, such as CHG or HCG, with the bases themselves, where the two agree."""
    general = pattern(kind.upper(), offset=int(kind[0] in "HGhg"))
    exact = pattern(bases.upper(), offset=2 if len(bases) == 5 else 0) & general
    return exact if overlap(exact, general) else general


def _motif_context(code: str) -> int:
    _, motif, offset = code.split(",")
    return pattern(motif.upper(), offset=int(offset))
