"""The strategies of the stored accounts. An edit of their code changes the stored digests."""

from btfolio.strategies import CRP, CWMR

SCALE = 0.9


def scale_weights(weights):
    return SCALE * weights


class Scaled(CWMR):
    def decide(self, prices):
        return scale_weights(super().decide(prices))


class Excluding(CRP):
    def next(self):
        self.leave_out("A0" if len(self) > 23 else [])
