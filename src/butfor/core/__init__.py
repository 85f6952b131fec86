"""What every model is made of: terms, distributions, the structural causal model, and its data."""
