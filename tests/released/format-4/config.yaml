model: {layers: 1, width: 8, heads: 2, experts: 2, location_width: 4, shortlist_width: 4}
train: {steps: 2, batch_size: 4, learning_rate: 0.005, validation_trajectories: 0}
