"""The sampling engine: weighted quasi-random draws of the noise in bounded chunks, and SMC when weights collapse."""
