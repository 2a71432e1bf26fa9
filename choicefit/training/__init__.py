"""Training the networks on simulations."""
