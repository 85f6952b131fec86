"""From a story, its rows and its posterior to problems with nothing causal left in them."""
