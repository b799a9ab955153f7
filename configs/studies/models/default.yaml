# Our default, cut to under a minute of one core: wider, with ReLU, no routines and one learning rate throughout.
extends: small
model: {width: 128, routines: false, shortlist_activation: relu}
data: {history_dropout: 0.35}
train: {steps: 160, learning_rate: 3.0e-3, scorer_rate: 1, validate_every: 40, validation_trajectories: 64, keep_checkpoints: 1}
