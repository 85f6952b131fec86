"""Graded explanations: how far each set of suspects was both necessary and sufficient for an outcome."""
