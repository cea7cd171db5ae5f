"""Write the same calls in every format, and count them by brute force."""

import gzip
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
from containers import dense


class Call(NamedTuple):
    chrom: str
    pos: int
    """0-based."""
    m: int
    u: int
    strand: str = "+"
    bases: str = "CGA"

    @property
    def n(self):
        return self.m + self.u

    @property
    def kind(self):
        return "CG" if self.bases[1] == "G" else "CHG" if self.bases[2] == "G" else "CHH"


def _percent(c):
    return f"{100 * c.m / c.n:.2f}"


def _fraction(c):
    return f"{c.m / c.n:.3f}"


def _base(c):
    return "C" if c.strand == "+" else "G"


def _way(c):
    return "F" if c.strand == "+" else "R"


def _allc(c):
    return c.chrom, c.pos + 1, c.strand, c.bases, c.m, c.n, 1


def _bedmethyl(c, name="m"):
    return c.chrom, c.pos, c.pos + 1, name, c.n, c.strand, c.pos, c.pos + 1, "255,0,0"


def _modkit(c):
    return c.n, _percent(c), c.m, c.u, 0, 0, 0, 0, 0


def _biscuit_context(c):
    return c.chrom, c.pos, c.pos + 1, _base(c), c.kind, c.bases[:2], f"AT{c.bases}"


# The ending of the file's name, its header, and its row for a call.
WRITERS = {
    "bismark": (".bismark.cov", None, lambda c: (c.chrom, c.pos + 1, c.pos + 1, _percent(c), c.m, c.u)),
    "bismark zero": (".bismark.zero.cov", None, lambda c: (c.chrom, c.pos, c.pos + 1, _percent(c), c.m, c.u)),
    "bismark merged": (
        ".merged_CpG_evidence.cov",
        None,
        lambda c: (c.chrom, c.pos + 1, c.pos + 2, _percent(c), c.m, c.u),
    ),
    "bismark merged zero": (
        ".merged_CpG_evidence.cov",
        None,
        lambda c: (c.chrom, c.pos, c.pos + 2, _percent(c), c.m, c.u),
    ),
    "report": (".CX_report.txt", None, lambda c: (c.chrom, c.pos + 1, c.strand, c.m, c.u, c.kind, c.bases)),
    "report ffs": (".txt", None, lambda c: (c.chrom, c.pos + 1, c.strand, c.m, c.u, c.kind, *[c.bases] * 4)),
    "allc": (".allc.tsv", None, _allc),
    "allc snp": (".allc.tsv", None, lambda c: (*_allc(c), "3,2,3", "0,1,0")),
    "methyldackel": (
        ".txt",
        'track type="bedGraph" description="x CpG methylation levels"',
        lambda c: (c.chrom, c.pos, c.pos + 1, 100 * c.m // c.n, c.m, c.u),
    ),
    "methyldackel merged": (
        "_CpG.bedGraph",
        'track type="bedGraph" description="x CpG merged methylation levels"',
        lambda c: (c.chrom, c.pos, c.pos + 2, 100 * c.m // c.n, c.m, c.u),
    ),
    "methylkit": (
        ".methylKit",
        "chrBase\tchr\tbase\tstrand\tcoverage\tfreqC\tfreqT",
        lambda c: (
            f"{c.chrom}.{c.pos + 1}",
            c.chrom,
            c.pos + 1,
            _way(c),
            c.n,
            f"{_percent(c):>6}",
            f"{100 * c.u / c.n:6.2f}",
        ),
    ),
    "biscuit": (".bed", None, lambda c: (c.chrom, c.pos, c.pos + 1, _fraction(c), c.n)),
    "biscuit -c": (".bed", None, lambda c: (c.chrom, c.pos, c.pos + 1, 100 * c.m // c.n, c.m, c.u)),
    "biscuit -e": (".bed", None, lambda c: (*_biscuit_context(c), _fraction(c), c.n)),
    "biscuit -e -c": (".bed", None, lambda c: (*_biscuit_context(c), 100 * c.m // c.n, c.m, c.u)),
    "mergecg": (".bed", None, lambda c: (c.chrom, c.pos, c.pos + 2, _fraction(c), c.n, "C:.:0,G:1.000:1")),
    "mergecg -c": (".bed", None, lambda c: (c.chrom, c.pos, c.pos + 2, _percent(c), c.m, c.u, "C:.:0,G:1.000:1")),
    "bedmethyl": (".bed", None, lambda c: (*_bedmethyl(c), *_modkit(c))),
    "bedmethyl mixed": (".bed", None, lambda c: (*_bedmethyl(c), " ".join(map(str, _modkit(c))))),
    "bedmethyl encode": (".bed", None, lambda c: (*_bedmethyl(c, "."), c.n, round(100 * c.m / c.n))),
    "cgmap": (".CGmap", None, lambda c: (c.chrom, _base(c), c.pos + 1, c.kind, c.bases[:2], _fraction(c), c.m, c.n)),
    "scnmt": (
        ".tsv",
        "chr\tpos\tmet_reads\tnonmet_reads\trate",
        lambda c: (c.chrom, c.pos + 1, c.m, c.u, round(c.m / c.n)),
    ),
    "scnmt bare": (".tsv", None, lambda c: (c.chrom, c.pos + 1, c.m, c.u, round(c.m / c.n))),
    "premethyst": (".CG.cov", None, lambda c: (c.chrom, c.pos + 1, _percent(c), c.u, c.m)),
    "premethyst whole": (".CG.cov", None, lambda c: (c.chrom, c.pos + 1, f"{100 * c.m / c.n:.4g}", c.u, c.m)),
    "scnmt percent": (".tsv", None, lambda c: (c.chrom, c.pos + 1, c.m, c.u, round(100 * c.m / c.n))),
    "scalemethyl": (".CG.cov", None, lambda c: (c.chrom, c.pos, round(c.m / c.n, 2), c.m, c.u)),
    "dss": (".txt", "chr\tpos\tN\tX", lambda c: (c.chrom, c.pos + 1, c.n, c.m)),
    "bedmethyl encode4": (
        ".bed",
        None,
        lambda c: (*_bedmethyl(c, '"ENCSR1"'), c.n, round(100 * c.m / c.n), c.kind, c.kind, 10),
    ),
}
# ScaleMethyl's ALLC is told from others by the barcode that names it.
SCALE_ALLC = {"scalemethyl allc": ("_AC+GT+TA.allc.tsv", None, lambda c: (c.chrom, c.pos, c.strand, "CG", c.m, c.n, 1))}
LABELLED = ["report", "report ffs", "allc", "allc snp", "biscuit -e", "biscuit -e -c", "cgmap"]


def random_calls(seed, n=200, contexts=("CGA", "CGT")):
    rng = np.random.default_rng(seed)
    places = sorted({(f"chr{rng.integers(1, 4)}", int(rng.integers(0, 500))) for _ in range(n)})
    calls = [Call(*at, *map(int, rng.integers(0, 4, 2)), rng.choice(["+", "-"]), rng.choice(contexts)) for at in places]
    return [call for call in calls if call.n]


def write_calls(stem, calls, layout="bismark", *, ending=None, gz=False):
    usual, header, row = (WRITERS | SCALE_ALLC)[layout]
    path = stem.with_name(stem.name + (ending or usual) + ".gz" * gz)
    lines = [header] * bool(header) + ["\t".join(map(str, row(call))) for call in calls]
    text = "".join(f"{line}\n" for line in lines).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text) if gz else text)
    return path


def regions_of(*rows):
    return pd.DataFrame(rows, columns=["chrom", "start", "end"])


def edge_regions(calls):
    """Regions that begin, end, or just miss, at each of some calls."""
    spans = [(0, 1), (1, 40), (-40, 0), (-40, 1), (0, 5000)]
    some = calls[:: len(calls) // 10 + 1]
    return regions_of(*[(c.chrom, max(c.pos + a, 0), max(c.pos + b, 1)) for c in some for a, b in spans])


def expected(calls, regions, unit="sites"):
    """Return 2 x regions counts."""
    sites = defaultdict(lambda: [0, 0])
    for call in calls:
        sites[call.chrom, call.pos][0] += call.m
        sites[call.chrom, call.pos][1] += call.u
    chrom, pos = np.array([at[0] for at in sites], str), np.array([at[1] for at in sites])
    m, u = np.array(list(sites.values())).reshape(-1, 2).T
    mc, cov = (m, m + u) if unit == "reads" else (m > u, m != u)
    spans = zip(regions["chrom"], regions["start"], regions["end"], strict=True)
    inside = [(chrom == name) & (start <= pos) & (pos < end) for name, start, end in spans]
    return [[int(values[rows].sum()) for rows in inside] for values in (mc, cov)]


def counts(adata, cell=0):
    return [dense(adata.layers[name][cell : cell + 1])[0].tolist() for name in ("mc", "cov")]
