"""Studies built on fits."""
