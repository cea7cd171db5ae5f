from ._annotate_peaks import annotate_peaks as annotate_peaks
from ._cpg_density import cpg_density as cpg_density
from ._doublets import doublets as doublets
from ._filter import filter as filter
from ._filter_cells import filter_cells as filter_cells
from ._nearest_gene import nearest_gene as nearest_gene
from ._qc import qc as qc
from ._rates import rates as rates
