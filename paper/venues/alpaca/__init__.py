"""Alpaca's paper trading service."""
