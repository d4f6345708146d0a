"""Splitting bars into walk-forward folds, independently of any strategy."""

from typing import NamedTuple

from ...core.parameters import require_integer
from ...errors import SettingError

TRAIN_YEARS = 3
MAX_FOLDS = 5000


class Fold(NamedTuple):
    """Row indices of the closes that bound a training window and the test window after it."""

    train_start: int
    test_start: int
    test_end: int


def split_folds(
    row_count: int,
    first_test_row: int | None,
    *,
    bars_per_year: int,
    reserve_training_bars: bool,
    train: int | None,
    test: int | None,
    folds: int | None,
    expanding: bool,
) -> list[Fold]:
    """Split `row_count` rows into folds, by the arguments of `walk_forward`.

    Args:
        first_test_row: The row at which the first test window starts; by default `train`.
        reserve_training_bars: Whether a learner needs bars before the first training window.
    """
    for name, value, minimum in (("train", train, 2), ("test", test, 1), ("folds", folds, 1)):
        if value is not None and not (validator := require_integer(at_least=minimum)).is_valid(
            value
        ):
            raise SettingError(f"{name} must be {validator.description}, not {value!r}.")
    if test is not None and folds is not None:
        raise SettingError(
            f"Give test or folds, not both (test={test}, folds={folds}); each determines the other."
        )
    last_row = row_count - 1
    if train is None:
        available_bars = (
            last_row // 3
            if first_test_row is None
            else first_test_row // (3 if reserve_training_bars else 1)
        )
        train = max(min(TRAIN_YEARS * bars_per_year, available_bars), 2)
    test_start = train if first_test_row is None else first_test_row
    if test_start >= last_row:
        raise SettingError(
            f"Of {last_row:,} bars, {test_start:,} precede the first test window and none is "
            "left to trade. Give a shorter train or an earlier trade_from."
        )
    if train + reserve_training_bars > test_start:
        raise SettingError(
            f"The training window needs {train:,} bars"
            f"{', and the learner more before them' * reserve_training_bars}, but "
            f"only {test_start:,} come before trading starts. "
            "Give a shorter train or a later trade_from."
        )
    if folds is None:
        test_starts = list(range(test_start, last_row, test or bars_per_year))
    elif folds > last_row - test_start:
        raise SettingError(f"{last_row - test_start:,} bars to trade cannot make {folds:,} folds.")
    else:
        test_starts = [
            test_start + (last_row - test_start) * index // folds for index in range(folds)
        ]
    if len(test_starts) > MAX_FOLDS:
        raise SettingError(
            f"The split has {len(test_starts):,} folds, and the limit is {MAX_FOLDS:,}. "
            "Give a longer test."
        )
    return [
        Fold((test_start if expanding else start) - train, start, end)
        for start, end in zip(test_starts, [*test_starts[1:], last_row], strict=True)
    ]
