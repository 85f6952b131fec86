"""From a Python function to a structural causal model, and the meaning of interventions on it."""
