"""From a user's table and formulas to cells and their parameters."""
