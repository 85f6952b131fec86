"""butfor's benchmarks. Run them with `python -m benchmarks`; docs/speed.md has the method and the figures."""
