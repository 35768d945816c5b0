"""NumPyro models in the styles of textbooks and of NumPyro's examples, each with a world."""

from benchmarks.corpus import curves, outcomes, regressions
from benchmarks.corpus.entry import CORPUS, Entry

__all__ = ["CORPUS", "Entry", "curves", "outcomes", "regressions"]
