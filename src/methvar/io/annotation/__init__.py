"""Regions, genes and genomes."""
