"""Visits in, shards out, and the mixed stream that reads them back."""
