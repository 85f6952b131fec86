"""Computing terms on tiles of draws by rows by points of noise: with NumPy, compiled, or on a cluster."""
