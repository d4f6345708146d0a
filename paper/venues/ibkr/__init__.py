"""Interactive Brokers, through ib_async and a running TWS or IB Gateway."""
