"""Finding every explanation of the evidence, and a proposal that covers them all."""
