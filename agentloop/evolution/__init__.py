"""The paper's algorithm as two pure functions: `transitions.apply` and `decisions.decide`."""
