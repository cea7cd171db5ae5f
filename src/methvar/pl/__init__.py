"""Plots of stored results. Each takes ``ax`` and returns the axes that it drew on."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
