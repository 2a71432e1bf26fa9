"""Fitting: samplers that know only a log density, and the methods built from them."""
