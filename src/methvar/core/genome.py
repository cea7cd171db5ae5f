"""Chromosome names, which UCSC and Ensembl spell differently."""

import re
from collections.abc import Iterable

from .._checks import listing

_FLOAT = re.compile(r"\d{1,3}\.0+|\d(\.0+)?[eE]\+00|\d(\.\d0*)?[eE]\+01")


def chrom_name(name: object) -> str:
    """Return a chromosome's name as text: ``1`` for the ``1.0`` or ``1e+00`` that a column of floats makes of it."""
    text = str(name)
    return str(round(float(text))) if _FLOAT.fullmatch(text) else text


def chrom_key(name: object) -> str:
    """Return a key under which ``chr1`` equals ``1``, and ``chrM`` equals ``MT``, in any letter case."""
    key = chrom_name(name).upper().removeprefix("CHR")
    return "MT" if key == "M" else key


def check_shared_chroms(first: Iterable[object], second: Iterable[object], *, names: tuple[str, str]) -> None:
    """Refuse two inputs, called `names` in the message, that have no chromosome in common."""
    first, second = dict.fromkeys(first), dict.fromkeys(second)
    if set(map(chrom_key, first)).isdisjoint(map(chrom_key, second)):
        raise ValueError(
            f"No chromosome is shared between {names[0]} ({listing(first, 4)}) and {names[1]} ({listing(second, 4)}). "
            "Check that both use the same genome and naming; only a 'chr' prefix may differ."
        )
