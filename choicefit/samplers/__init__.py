"""Samplers and optimisers. They know a log density, and nothing of the model."""
