"""Self-contained HTML pages. The template escapes all text, so labels from data stay text."""
