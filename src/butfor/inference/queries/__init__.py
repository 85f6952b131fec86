"""Posing a question to a story, choosing its engine, and wrapping the answer."""
