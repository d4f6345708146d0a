"""Market data, rules, costs, sizing, the ledger and the measures. Independent of Backtrader."""
