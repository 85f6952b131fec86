"""Abduction: what evidence says about noise."""
