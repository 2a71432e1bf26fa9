"""Plots. Each function returns a matplotlib figure, and none touches pyplot."""
