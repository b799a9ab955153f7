"""UniMove in plain PyTorch. Nothing here knows about ranks."""
