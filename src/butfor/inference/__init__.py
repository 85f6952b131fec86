"""From a question to its answer: abduction, and the exact and Monte Carlo engines."""
