"""Kernels: their definitions, the registry, and their binding to samples."""
