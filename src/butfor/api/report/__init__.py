"""From a table and a graph to an answer that can be defended: in the terminal, as JSON and as a page."""
