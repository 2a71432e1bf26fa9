"""Training cell networks on simulations."""
