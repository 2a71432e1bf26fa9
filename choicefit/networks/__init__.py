"""The cell network: what it sees, what it computes and how it is stored."""
