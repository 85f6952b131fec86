"""A full causal analysis of a table and a graph, reported in the terminal, as JSON or as an HTML page."""
