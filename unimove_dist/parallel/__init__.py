"""Processes, collectives and the DeepSpeed engine. Nothing outside this package imports deepspeed."""
