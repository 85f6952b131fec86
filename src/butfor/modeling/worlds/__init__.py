"""The language of questions, and the one place that knows what an intervention means."""
