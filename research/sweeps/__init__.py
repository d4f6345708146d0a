"""Parameter sweeps: one strategy over a grid of settings."""
