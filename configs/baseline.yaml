# The recipe of the paper's comparison models. Choose one with model.baseline, and its city with data.cities.
model: {baseline: transformer, width: 128, moe: false, motion: false, shortlist: false, time_head: false}
data: {history: 0, history_dropout: 0}
train: {epochs: 5, batch_size: 16, learning_rate: 5.0e-4, feature_dropout: 0.3, time_weight: 1, validate_every: epoch, patience: 2}
