"""The values published in the papers."""

# Li, Hoi, Zhao and Gopalkrishnan, "Confidence Weighted Mean Reversion Strategy for On-Line
# Portfolio Selection", AISTATS 2011, Table 2. Each tuple follows CWMR_SETS.
CWMR_SETS = ("nyse-o", "nyse-n", "tse")
CWMR_WEALTH = {
    "market": (14.50, 18.06, 1.61),
    "best-stock": (54.14, 83.51, 6.28),
    "bcrp": (250.60, 120.32, 6.78),
    "up": (26.68, 31.49, 1.60),
    "eg": (27.09, 31.00, 1.59),
    "ons": (109.19, 21.59, 1.62),
    "switching": (27.08, 31.55, 1.60),
    "grw": (27.73, 30.45, 1.61),
    "m0": (113.50, 40.94, 1.26),
    "anticor": (1.71e7, 2.10e5, 28.77),
    "bk": (1.08e9, 4.64e3, 1.62),
    "bnn": (3.35e11, 6.80e4, 2.27),
    "cwmr-var": (6.40e15, 1.42e6, 324.65),
    "cwmr-stdev": (6.20e15, 1.28e6, 322.52),
    "cwmr-var-s": (4.31e15, 1.23e6, 318.58),
    "cwmr-stdev-s": (4.32e15, 1.11e6, 318.70),
}
CWMR_TEST = {
    "periods": (5651, 6431, 1259),
    "mean_return": (0.0070, 0.0027, 0.0057),
    "market_mean_return": (0.0005, 0.0005, 0.0004),
    "winning_ratio": (0.5636, 0.5197, 0.5616),
    "alpha": (0.0064, 0.0021, 0.0051),
    "beta": (1.2132, 1.1377, 1.5182),
    "t": (15.9256, 5.9278, 3.8944),
    "p": (0.0, 0.0, 0.0001),
}
CWMR_SECONDS = {
    "anticor": (1645, 751, 2118),
    "bk": (7.89e4, 5.78e4, 6.35e3),
    "bnn": (4.93e4, 3.39e4, 1.32e4),
    "cwmr-stdev": (123, 68, 162),
}
CWMR_RISK_FREE_PER_BAR = 0.000156

# The bond/stock paper's Table 1. Each tuple follows BOND_STOCK_MEASURES.
BOND_STOCK_MEASURES = ("annual_return", "volatility", "sharpe")
BOND_STOCK = {
    "bond": (0.02, None, None),
    "stock": (0.048, 0.17, 0.16),
    "model-based": (0.083, 0.13, 0.48),
    "model-based update=taken": (0.083, 0.13, 0.48),
    "q-learning": (0.052, 0.094, 0.34),
    "oracle": (0.158, 0.044, 3.13),
}
