"""The fixed runtime: problem, spec, budget and seed in; trained model and metrics out."""
