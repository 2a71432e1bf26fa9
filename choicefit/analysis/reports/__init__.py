"""Results as text, CSV files and self-contained HTML pages."""
