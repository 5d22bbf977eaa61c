"""The evolutionary algorithm, as pure functions over a state."""
