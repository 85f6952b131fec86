"""Choosing how a problem is answered: by a formula, by an exact engine or by sampling."""
