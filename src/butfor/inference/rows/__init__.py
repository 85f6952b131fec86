"""Questions about many units at once: the rows of a frame, and the draws of a posterior."""
