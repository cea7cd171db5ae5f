"""Chromosome names that a field of fixed width has cut short."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from methvar._checks import listing
from methvar.genome.chromosomes import chrom_key
from methvar.io.counting.plan import FeatureSets, Windows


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
        names = [name.decode() for name in stored]
        is_cut = np.array([stored.dtype.kind == "S" and len(name) == stored.dtype.itemsize for name in stored])
        if not is_cut.any():
            return names
        # In a sorted file, positions start again where one chromosome follows another under the same cut name.
        restarts = np.bincount(codes[1:][(codes[1:] == codes[:-1]) & (pos[1:] <= pos[:-1])], minlength=len(names)) > 0
        is_sorted = not restarts[~is_cut].any()
        shared = []
        for at in np.flatnonzero(is_cut):
            if (cut := chrom_key(names[at])) in self.excluded:
                continue
            keys = [key for key in self.by_key if key.startswith(cut)]
            kept = [key for key in keys or [cut] if key not in self.excluded]
            if self._counts(kept) and (len(keys) > 1 or (is_sorted and restarts[at])):
                shared.append(names[at])
            elif keys:
                names[at] = self.by_key[keys[0]]
        if shared:
            raise ValueError(
                f"{where}: names are cut to {stored.dtype.itemsize} characters, so the calls under "
                f"{listing(shared, 20)} may be those of several chromosomes. Leave these chromosomes out of `regions` "
                "or `chrom_sizes`, or name them in `exclude_chroms`."
            )
        return names

    def _counts(self, keys: Collection[str]) -> bool:
        return any(self.counted is None or key in self.counted for key in keys)
