"""Measurements behind the figures in docs/. Run each from the root, as in `python -m benchmarks.speed`."""
