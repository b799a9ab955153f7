# The default model, for a node of GPUs with parallel.experts=8. Its recipe is a starting point, and is not tuned.
model: {layers: 12, width: 1024, heads: 8, experts: 16, location_width: 256, shortlist_width: 256}
train: {epochs: 4, batch_size: 4096, learning_rate: 3.75e-4, validate_every: 1000, patience: 5}
