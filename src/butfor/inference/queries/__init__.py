"""The questions that a model answers, each from its arguments to its result."""
