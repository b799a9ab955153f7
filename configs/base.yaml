# The default model at the paper's size, for one GPU or a few. Its recipe is a starting point, and is not tuned.
model: {layers: 8, width: 512, heads: 8, experts: 4, location_width: 128, shortlist_width: 128}
train: {epochs: 10, batch_size: 512, learning_rate: 7.5e-4, validate_every: 1000, patience: 5}
