"""Numerical steps that several algorithms share."""
