"""Brokers that host paper accounts, and the step logic that they share."""
