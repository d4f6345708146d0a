"""Parsers for price files and DataFrames."""
