"""What is built on inference: effects, checks, explanations, root causes, actual causes and bounds."""
