"""LLM agents evolve physics-informed neural networks for a differential equation."""
