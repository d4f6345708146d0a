"""Normalization of date texts in any language into a few formats, which pandas parses."""

import re
from calendar import month_abbr, month_name
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pandas as pd
lazy import dateparser
lazy from dateparser.languages.loader import default_loader

TIME_DTYPE, TIMEDELTA_DTYPE = "datetime64[us]", "timedelta64[us]"
DATE_ORDERS = ("dmy", "mdy", "ymd")

_LANGUAGES = "en fr de es pt it nl pl ru tr sv da nb fi cs hu ro el id uk"
_ENGLISH_MONTHS = {
    name.lower(): month for names in (month_abbr, month_name) for month, name in enumerate(names)
}
_TIME_PATTERN = re.compile(
    r"(?:^|[t\s,_]+)(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[ap]m)?)"
    r"\s*(z|utc|gmt)?([+-]\d\d:?(?:\d\d)?)?(?:\s+[a-z/_]+)?$"
)
_DATE_SUFFIXES = re.compile(r"(?<=\d)(st|nd|rd|th|er)\b|[年月日년월일]")
_NUMBERS, _WORDS = re.compile(r"[0-9]+"), re.compile(r"[^\W\d_]+")
_COMPACT = re.compile(r"(\d{4})(\d\d)?(\d\d)?(?:(\d\d)(\d\d)(\d\d)?)?")
# Each normalized shape, with its format for every entry of DATE_ORDERS, or with one for all.
_FORMATS = {
    r"[12]\d{3} \d\d? \d\d?": ("%Y %m %d",),
    r"\d\d? \d\d? [12]\d{3}": ("%d %m %Y", "%m %d %Y", None),
    r"\d\d? \d\d? \d\d": ("%d %m %y", "%m %d %y", "%y %m %d"),
    r"\d\d? m\d\d? [12]\d{3}": ("%d m%m %Y",),
    r"\d\d? m\d\d? \d\d": ("%d m%m %y",),
    r"[12]\d{3} \d\d?": ("%Y %m",),
    r"[12]\d{3}": ("%Y",),
}
_SHAPES = re.compile("|".join(f"({shape})" for shape in _FORMATS))


def is_date(text: str) -> bool:
    """Return whether `text` has a date format. Plain numbers, though parseable, are excluded."""
    if not 5 < len(text) < 60 or text.lstrip("-").replace(".", "", 1).isdecimal():
        return False
    return _split_timestamp(text)[0] > 0


def parse_date_candidates(texts: Iterable[object], period_end: bool) -> np.ndarray:
    """Return a row of local times per entry of `DATE_ORDERS`, then the UTC offsets, as int64."""
    shapes, days, times = zip(*(_split_timestamp(str(text)) for text in texts), strict=True)
    shape_numbers, day_texts = np.array(shapes), np.array(days, object)
    candidates = np.full((len(DATE_ORDERS), len(days)), "NaT", TIME_DTYPE)
    for number, formats in enumerate(_FORMATS.values(), 1):
        rows = np.flatnonzero(shape_numbers == number)
        for index, date_format in enumerate(formats if rows.size else ()):
            if date_format:
                parsed = parse_with_format(day_texts[rows], date_format, period_end)
                candidates[index if len(formats) > 1 else slice(None), rows] = parsed.to_numpy()
    candidates[~is_plausible(candidates)] = "NaT"
    codes, unique_times = pd.factorize(np.array(times, object))
    clock = np.array(list(map(_parse_time_of_day, unique_times)), TIMEDELTA_DTYPE)[codes].T
    return np.vstack([(candidates + clock[0]).view(np.int64), clock[1].view(np.int64)])


def parse_with_format(texts: np.ndarray, date_format: str, period_end: bool) -> pd.DatetimeIndex:
    """Parse `texts`, with NaT for mismatches. Two-digit years resolve to at most next year."""
    directives = set(re.findall(r"%-?(\w)", date_format))
    times = pd.to_datetime(texts, format=date_format, errors="coerce", utc="%z" in date_format)
    if "y" in directives:
        previous_century = times - pd.DateOffset(years=100)
        times = times.where(times.year <= pd.Timestamp.now().year + 1, previous_century)
    if period_end and directives <= set("YymbB"):
        return times + (pd.offsets.MonthEnd if directives & set("mbB") else pd.offsets.YearEnd)(0)
    return times


def is_plausible(times: np.ndarray) -> np.ndarray:
    return (times >= np.datetime64("1700")) & (times < np.datetime64("2200"))


def _split_timestamp(text: str) -> tuple[int, str, str]:
    """Return the date's position in `_FORMATS` (from 1; else 0), its text, and the time's text."""
    text = text.strip().lower()[:60]
    if match := _COMPACT.fullmatch(text):
        parts = list(filter(None, match.groups()))
        return *_match_shape(" ".join(parts[:3])), ":".join(parts[3:])
    if ":" in text and (match := _TIME_PATTERN.search(text)):
        zone = match[3] or ("+00:00" if match[2] else "")
        return *_normalize_date(text[: match.start()]), f"{match[1]} {zone}"
    return *_normalize_date(text), ""


def _match_shape(text: str) -> tuple[int, str]:
    return (match.lastindex or 0, text) if (match := _SHAPES.fullmatch(text)) else (0, "")


@lru_cache(maxsize=2**12)
def _normalize_date(text: str) -> tuple[int, str]:
    stripped = _DATE_SUFFIXES.sub(" ", text)
    numbers, words = _NUMBERS.findall(stripped), " ".join(_WORDS.findall(stripped))
    if not words:
        if len(numbers) == 1 and len(numbers[0]) == 8:
            return _split_timestamp(numbers[0])[:2]
        is_month = re.fullmatch(r"\d{4}([-/]\d\d|[年년] ?\d\d?[月월])", text)
        return _match_shape(" ".join(numbers) if len(numbers) == 3 or is_month else "")
    if not numbers or len(numbers) > 2:
        return 0, ""
    template = " ".join([numbers[0], "{}" if len(numbers[0]) == 4 else "m{}", *numbers[1:]])
    # The shape is tested first, since the first look-up of a foreign month name is slow.
    month = _match_shape(template.format(1))[0] and _parse_month(words)
    return _match_shape(template.format(month) if month else "")


@lru_cache(maxsize=2**12)
def _parse_time_of_day(text: str) -> tuple[object, object]:
    """Return the time since midnight and the UTC offset, each None if invalid or absent."""
    try:
        time = pd.Timestamp(f"1970-01-01 {text}".strip()).to_pydatetime(warn=False)
    except ValueError:
        return None, None
    return time - time.replace(hour=0, minute=0, second=0, microsecond=0), time.utcoffset()


@lru_cache(maxsize=2**10)
def _parse_month(words: str) -> int | None:
    """Return the month that `words` names, with any weekday, or that it alone abbreviates."""
    if words in _ENGLISH_MONTHS:
        return _ENGLISH_MONTHS[words]
    if parsed := dateparser.parse(
        f"15 {words} 2021",
        languages=_LANGUAGES.split(),
        settings={"STRICT_PARSING": True, "PARSERS": ["absolute-time"]},
    ):
        return parsed.month
    months = {
        month
        for locale in default_loader.get_locales(_LANGUAGES.split())
        for name, month in _ENGLISH_MONTHS.items()
        if len(words) > 3 and any(text.startswith(words) for text in locale.info.get(name, ()))
    }
    return months.pop() if len(months) == 1 else None
