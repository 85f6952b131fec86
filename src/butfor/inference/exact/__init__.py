"""The exact engine: variable elimination over the finite draws of all worlds at once. It runs on NumPy."""
