"""Checks of a fitted model against its data, and the sensitivity of an effect to unobserved confounding."""
