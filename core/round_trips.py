"""The profit of each round trip: the fills from opening a position to closing it."""

from ..compiled import Floats, Integers, kernel


@kernel
def close_trades(
    assets: Integers,
    sizes: Floats,
    prices: Floats,
    fees: Floats,
    totals: Floats,
    gross: Floats,
    net: Floats,
) -> None:
    """Write each trade's profit to `gross` and `net` at the fill that closes its position."""
    positions, net_proceeds, fees_paid = totals[0], totals[1], totals[2]
    for fill in range(len(assets)):
        asset, size, fee = assets[fill], sizes[fill], fees[fill]
        position = positions[asset] + size
        if positions[asset] != 0 and position * positions[asset] <= 0:
            closing_fee = fee * (-positions[asset] / size)
            gross[fill] = net_proceeds[asset] + positions[asset] * prices[fill]
            net[fill] = gross[fill] - (fees_paid[asset] + closing_fee)
            net_proceeds[asset] = fees_paid[asset] = 0.0
            size, fee = position, fee - closing_fee  # a reversal opens the next trade
        positions[asset] = position
        net_proceeds[asset] -= size * prices[fill]
        fees_paid[asset] += fee
