"""The statistics of a log, in NumPy: what evaluation and replay are both built on."""
