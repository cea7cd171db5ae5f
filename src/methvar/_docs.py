"""The text of parameters that many functions share."""

import re
from collections.abc import Callable
from typing import TypeVar

F = TypeVar("F", bound=Callable)

# By placeholder: the parameter's name, and its text.
_PARAMETERS = {
    "counts": ("adata", 'Counts in ``layers["mc"]`` and ``layers["cov"]``: dense, sparse or lazy.'),
    "located": ("adata", 'Features with ``var["chrom"]``, ``["start"]`` and ``["end"]`` (0-based, half-open).'),
    "fitted": ("adata", "Data after :func:`methvar.tl.fit`."),
    "tested": ("adata", "Data after :func:`methvar.tl.diff`."),
    "store": ("store", "A site store from :func:`methvar.io.import_calls`."),
    "store_context": ("context", "Which of the store's contexts to use. By default its only one, or else CG."),
    "fit_key": ("key", "The `key_added` of :func:`methvar.tl.fit`."),
    "diff_key": ("key", "The `key_added` of :func:`methvar.tl.diff`."),
    "test": ("test", '``"mu"``, ``"epsilon"`` or ``"gamma"``.'),
    "label_key": ("label_key", "The ``var`` column that labels features; by default ``gene``, if present."),
    "rng": ("rng", "A seed or a NumPy generator, for any step that is random."),
    "mod": ("mod", "The modality of a MuData."),
    "key_added": ("key_added", "The key in ``uns``. Any but the default also prefixes the other names."),
    "n_jobs": ("n_jobs", "Threads. By default ``settings.n_jobs``, or else one per core."),
    "copy": ("copy", "Return a changed copy, and leave the data as they are."),
    "ax": ("ax", "The axes to draw on."),
}


def documented(function: F) -> F:
    """Replace each line of the docstring that is a placeholder, such as ``{mod}``, by that parameter's entry."""

    def entry(line: re.Match[str]) -> str:
        if line[2] not in _PARAMETERS:
            raise ValueError(f"{function.__name__} has the placeholder {line[2]!r}. Known are {list(_PARAMETERS)}.")
        indent, (name, text) = line[1], _PARAMETERS[line[2]]
        return f"{indent}{name}\n{indent}    {text}"

    function.__doc__ = re.sub(r"(?m)^( *)\{(\w+)\}$", entry, function.__doc__ or "")
    return function
