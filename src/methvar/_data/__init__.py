"""The layer between containers and numerics: the only place that knows MuData, keys and labels.

These names are what most tools need. The modules have the rest.
"""

from .access import CellOffset, Data, Mask, Seed, column, feature_mask, spread
from .contexts import check_not_merip, context, is_cg, is_non_cg, warn_if_like_ch
from .counts import get_counts, recorded_min_cov
from .groups import chosen_groups, labels
from .inputs import inputs_of
from .levels import estimated_levels, get_offsets, uses_cell_offset
from .modalities import modality
from .records import record, result_column, stored
from .results import Result, check_key, store
