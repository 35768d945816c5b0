"""The default policies beside other libraries. Run it with `python -m benchmarks.bakeoff`."""
