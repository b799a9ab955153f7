# The model and recipe of Han et al., "UniMove", SIGSPATIAL 2025.
model:
  layers: 8
  width: 512
  heads: 4
  experts: 4
  top_k: 2
  location_width: null
  pois: counts
  coordinates: true
  popularity_bin: true
  motion: false
  shortlist: false
  time_head: false
data:
  size_power: 1
  groups: 1
  history: 0
  history_dropout: 0
train:
  epochs: 50
  batch_size: 16
  learning_rate: 3.0e-4
  final_rate: 0.1
  warmup: 0.02
  weight_decay: 0.1
  balance: 0
  feature_dropout: 0
  validate_every: epoch
  patience: 3
