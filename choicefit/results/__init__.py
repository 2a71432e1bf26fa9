"""A fit's draws, the tables that are made from them, and its file."""
