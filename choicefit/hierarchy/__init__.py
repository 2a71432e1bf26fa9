"""Fitting everyone at once, with a population above them."""
