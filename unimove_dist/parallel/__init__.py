"""Processes, the expert exchange and the engine. The only place that imports DeepSpeed."""
