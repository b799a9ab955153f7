"""UniMove in plain PyTorch, on packed trajectories.

Shapes: V visits (history included), T tokens, Q targets, N a city's candidates, W visits in view, P a user's places,
S shortlist slots, D width, E experts.
"""
