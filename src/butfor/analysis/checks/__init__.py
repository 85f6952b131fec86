"""Holding a fitted model against its data, and an effect against what could undo it."""
