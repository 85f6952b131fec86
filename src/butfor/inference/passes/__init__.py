"""Rewritings of a problem that keep its answer and make it easier, for one unit and for rows alike."""
