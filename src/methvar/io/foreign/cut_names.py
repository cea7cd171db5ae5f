"""Chromosome names that a field of fixed width has cut short."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from methvar._checks import listing
from methvar.genome.chromosomes import chrom_key, chrom_name
from methvar.io.counting.plan import FeatureSets, Windows

_AMETHYST_WIDTH = 10  # a narrower field was sized by numpy, to fit its longest name


@dataclass(frozen=True)
class WholeNames:
    """The chromosomes that a call names, in its regions, sizes, blacklist and exclusions."""

    by_key: dict[str, str]
    counted: Collection[str] | None
    """The keys of those with features. None stands for all, as windows follow the calls."""
    excluded: Collection[str]

    @classmethod
    def of(cls, features: FeatureSets) -> Self:
        """Collect the names."""
        plan = features.plan
        in_tables = {chrom_key(name): name for name in features.chroms}
        masked = {key: key for key in plan.blacklist.by_key} if plan.blacklist else {}
        follows_calls = any(isinstance(feature_set, Windows) for feature_set in plan.sets.values())
        return cls(masked | plan.excluded | in_tables, None if follows_calls else set(in_tables), set(plan.excluded))

    def restore(self, stored: np.ndarray, codes: np.ndarray, pos: np.ndarray, where: str) -> list[str]:
        """Return the `stored` names in full. Record ``i`` lies at ``pos[i]`` of ``stored[codes[i]]``."""
        names = [name.decode() if isinstance(name, bytes) else chrom_name(name) for name in stored]
        is_cut = np.array([stored.dtype.kind == "S" and len(name) == stored.dtype.itemsize for name in stored])
        if not is_cut.any():
            return names
        n_chroms, shared = 1 + _restarts(codes, pos, is_cut), []
        for at in np.flatnonzero(is_cut):
            if (cut := chrom_key(names[at])) in self.excluded:
                continue
            is_whole = stored.dtype.itemsize < _AMETHYST_WIDTH and cut in self.by_key
            keys = [cut] if is_whole else [key for key in self.by_key if key.startswith(cut)]
            kept = [key for key in keys or [cut] if key not in self.excluded]
            hides_unnamed = self.counted is None and n_chroms[at] > max(len(keys), 1)
            if hides_unnamed or (self._counts(kept) and max(len(keys), n_chroms[at]) > 1):
                shared.append(names[at])
            elif keys:
                names[at] = self.by_key[keys[0]]
        if shared:
            raise ValueError(
                f"{where}: names are cut to {stored.dtype.itemsize} characters, so the calls under "
                f"{listing(shared, 20)} may be those of several chromosomes. Leave these chromosomes out of `regions` "
                "or `chrom_sizes`, or give the cut names in `exclude_chroms`."
            )
        return names

    def _counts(self, keys: Collection[str]) -> bool:
        return any(self.counted is None or key in self.counted for key in keys)


def _restarts(codes: np.ndarray, pos: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
    """Count how often positions start again under each name, as they do where one chromosome follows another."""
    goes_on, steps = codes[1:] == codes[:-1], np.diff(pos)
    falls, repeats = (np.bincount(codes[1:][goes_on & at], minlength=len(is_cut)) for at in (steps < 0, steps == 0))
    # What also happens under whole names is no sign of another chromosome.
    if falls[~is_cut].any():
        return np.zeros_like(falls)
    return falls if repeats[~is_cut].any() else falls + repeats
