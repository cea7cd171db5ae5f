"""Numerics on plain arrays. Nothing here imports anndata, scanpy or matplotlib."""
