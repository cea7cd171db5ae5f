from ._diff import diff as diff
from ._diff import diff_summary as diff_summary
from ._features import features as features
from ._model import model as model
from ._peak_clusters import peak_clusters as peak_clusters
from ._posterior import posterior as posterior
from ._pseudobulk import pseudobulk as pseudobulk
from ._rna_link import rna_link as rna_link
