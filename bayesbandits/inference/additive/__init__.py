"""The default model: its basis, its pooled posterior, its refit, and how it notices change.

A round runs in JAX like any other. A refit runs in NumPy on the host: it branches on the data,
sorts them and changes its mind, and there it needs no compilation.
"""
