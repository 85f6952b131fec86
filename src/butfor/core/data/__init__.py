"""Numbers that a model is given: the rows of a frame, and the draws that a fit leaves."""
