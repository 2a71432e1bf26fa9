"""The posterior and likelihood networks: what they see and compute, and how they are stored."""
