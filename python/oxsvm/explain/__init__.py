"""What a fitted model's scores are made of: by column, by position, and by k-mer."""

from ._sequences import kmers, positions
from ._shapley import ShapleyValues, shapley

__all__ = ["ShapleyValues", "kmers", "positions", "shapley"]
