"""Unobserved confounders in a graph: which regressions answer a question in spite of them, or why none does."""
