"""What is done with a model or a fit: simulation, prediction, comparison, recovery, plots."""
