"""Adapter to Cerebro; the only package that uses Backtrader's private API."""
