"""Daily prices from Yahoo, with a cache."""
