"""Pictures of a fitted model, a search and an explanation. Needs the extra `plot`."""

from ._explanations import positions, shapley
from ._margins import margins
from ._search import search

__all__ = ["margins", "positions", "search", "shapley"]
