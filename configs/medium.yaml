# The default model, for one GPU. Its recipe is a starting point, and is not tuned.
model: {layers: 4, width: 256, heads: 4, experts: 4, location_width: 64, shortlist_width: 96}
train: {epochs: 10, batch_size: 128, learning_rate: 1.5e-3, validate_every: 1000, patience: 5}
