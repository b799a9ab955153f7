"""Train one next-location model across many cities."""
