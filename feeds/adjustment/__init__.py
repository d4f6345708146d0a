"""Adjustment of prices to total return, using a file's splits, dividends and returns."""
