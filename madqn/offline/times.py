"""Turning a log's dates or period numbers into a clock that counts periods."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from madqn.core.errors import InputError
from madqn.io import parsing

_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_COMPACT_MONTH = r"(19|20)\d\d(0[1-9]|1[0-2])"
_ISO_WEEK = r"\d{4}-?W\d\d"
_QUARTER = r"\d{4}-?Q[1-4]"
_COUNTED = r"(?i)^(?:period|step|day|week|wk|month|quarter|year|[ptdwmq])[ _-]?(\d+)$"
_YEAR_LAST = r"\d\d?[./-]\d\d?[./-]\d\d"
_MONTH_AND_NUMBER = r"[A-Za-z]{3,9}[ ./'-]+\d\d?|\d\d?[ ./-]+[A-Za-z]{3,9}"
_GAPS_PER_DOUBLING = 3
_STRAGGLERS = 0.1
"""Fewer rows than this share of a usual period's do not make a period of their own."""
_NEARLY_A_PERIOD = 0.88
"""More than six days of a week, and less than February among months."""
_FIRST_YEAR, _LAST_YEAR = 1700, 2200
_DAY = pd.Timedelta(days=1)


def read_times(
    table: pd.DataFrame, column: str, date_format: str | None = None
) -> tuple[np.ndarray, bool]:
    """Each row's time, NaN where there is none, and whether the times are dates, in days."""
    codes, distinct = pd.factorize(table[column])
    first_rows = pd.Series(codes).drop_duplicates().loc[lambda code: code >= 0].index
    spelt = table[[column]].iloc[first_rows]  # Each distinct time is parsed once.
    if isinstance(distinct, pd.PeriodIndex):
        distinct = distinct.to_timestamp()
    dates = distinct if isinstance(distinct, pd.DatetimeIndex) else None
    if dates is None:
        text = spelt[column].astype(parsing.TEXT).str.replace(_COUNTED, r"\1", regex=True)
        text = text.mask(text.str.lower().isin(parsing.MISSING))
        spelt[column] = text
        dates = _dates(spelt, column, date_format)
    if dates is None:
        times = parsing.numbers(spelt, column, allow_missing=True)
    else:
        moments = pd.DatetimeIndex(pd.to_datetime(dates, utc=True))
        odd = (moments.year < _FIRST_YEAR) | (moments.year > _LAST_YEAR)
        parsing.refuse(spelt, column, odd, f"which is not from {_FIRST_YEAR} to {_LAST_YEAR}.")
        times = np.asarray((moments - pd.Timestamp(0, tz="UTC")) / _DAY)
    return np.append(times, np.nan)[codes], dates is not None


def in_periods(
    times: np.ndarray, same_arm: np.ndarray, dated: bool, period: float | None = None
) -> tuple[np.ndarray, str]:
    """Sorted `times` in units of one period, and that period in words.

    Unless given, the period is the most common gap between two rows of an arm.
    """
    length = period or _usual_gap(np.diff(times)[same_arm], dated)
    if dated and period is None and round(length, 1) == 1 and np.ptp(times) > 7:
        days = times.astype("datetime64[D]")
        if np.is_busday(days).all():
            return np.busday_count(days.min(), days).astype(float), "1 working day"
    unit = "" if not dated else " day" if length == 1 else " days"
    return times / length, f"{length:.4g}{unit}"


def periods_ago(clock: np.ndarray, last_rows: np.ndarray) -> np.ndarray:
    """How many periods each time of `clock` lies before the log's last period.

    That period is where the arms' latest rows gather, so a few late rows do not move it.
    """
    latest = np.sort(clock[last_rows])
    rows_a_period = len(clock) / len(pd.unique(clock.round()))
    end = latest[-min(1 + int(_STRAGGLERS * rows_a_period), len(latest))]
    now = np.quantile(latest[latest > end - _NEARLY_A_PERIOD], 0.5, method="lower")
    return np.round(now - clock).clip(0, np.iinfo(np.int32).max).astype(np.int32)


def _usual_gap(gaps: np.ndarray, dated: bool) -> float:
    if not len(gaps):
        return 1.0
    # Months differ in length and visits drift, so gaps of nearly one size count together.
    sizes = np.round(np.log2(gaps) * _GAPS_PER_DOUBLING).astype(int)
    uses = np.bincount(sizes - sizes.min())
    # Period numbers do not drift, so their smallest common gap is one period.
    usual = sizes.min() + (uses if dated else uses >= uses.max() / 4).argmax()
    return float(np.median(gaps[abs(sizes - usual) <= dated]))


def _dates(spelt: pd.DataFrame, column: str, date_format: str | None) -> pd.Series | None:
    """None if the times are numbers."""
    text = spelt[column]
    given = text.dropna()
    if date_format:
        formats = [date_format]
    elif given.str.fullmatch(_COMPACT_DATE).all():
        formats = ["%Y%m%d"]
    elif given.str.fullmatch(_COMPACT_MONTH).all():
        formats = ["%Y%m"]
    elif given.str.fullmatch(r"[+-]?\d[\d, ]*(\.\d*)?([eE][+-]?\d+)?").mean() > 0.5:
        return None
    elif given.str.fullmatch(_QUARTER).all():
        months = (3 * text.str[-1].astype("Int64")).astype(text.dtype)
        text, formats = text.str[:4] + "-" + months, ["%Y-%m"]
    elif given.str.fullmatch(_ISO_WEEK).all():
        text, formats = text.str.replace("-", "") + "1", ["%GW%V%u"]
    elif given.str.fullmatch(_MONTH_AND_NUMBER).all():
        text, formats = _months(spelt, column), ["%b %y"]
    else:
        formats = _likely_formats(given)
    try:
        readings = [pd.to_datetime(text, format=f, utc=True, errors="coerce") for f in formats]
    except ValueError as error:
        raise InputError(f"The date format {date_format!r} cannot be used: {error}") from None
    best, *others = sorted(readings, key=lambda dates: -dates.count())
    advice = "Write dates as 2024-01-31, or give a date format such as %d/%m/%Y."
    unread = best.isna() & text.notna()
    parsing.refuse(spelt, column, unread.to_numpy(), f"which is no date or period number. {advice}")
    for other in others:
        if other.count() == best.count():
            differs = (other != best) & text.notna()
            parsing.refuse(spelt, column, differs.to_numpy(), f"day or month first? {advice}")
    return best


def _months(spelt: pd.DataFrame, column: str) -> pd.Series:
    """Excel shows July 2024 as Jul-24, and so may the 24th of July be. The spacing tells which."""
    cells = spelt[column]
    month, number = (cells.str.extract(part)[0] for part in ("([A-Za-z]{3})", r"(\d+)"))
    text = month + " " + number.str.zfill(2)
    as_years = pd.to_datetime(text, format="%b %y", errors="coerce")
    as_days = pd.to_datetime(text + " 2000", format="%b %d %Y", errors="coerce")
    agree = as_days.rank().equals(as_years.rank())
    margin = _periods(as_years) - _periods(as_days)
    if as_days.count() == as_years.count() and (margin > 0 or (margin == 0 and not agree)):
        message = "which seems to be a day with no year. Write dates as 2024-01-31."
        parsing.refuse(spelt, column, text.notna().to_numpy(), message)
    return text


def _periods(dates: pd.Series) -> float:
    """How many of their smallest gap the dates span."""
    gaps = dates.dropna().drop_duplicates().sort_values().diff().dropna() / _DAY
    return (gaps / gaps.min()).round().sum()


def _likely_formats(given: pd.Series) -> list[str]:
    """One format for the whole column, or both orders where the day may come first or second."""
    if given.str.contains("[A-Za-z]{3}").all():
        return ["mixed"]  # A month's name leaves no doubt.
    sample = given.iloc[0]
    if not given.str.match(_YEAR_LAST).iloc[0]:
        return ["ISO8601"]
    mark = next(mark for mark in "./-" if mark in sample)
    with warnings.catch_warnings(action="ignore"):
        guess = guess_datetime_format(sample) or "%d %m %y"
    rest = guess[len("%d/%m/") :]
    day_first, month_first = f"%d{mark}%m{mark}{rest}", f"%m{mark}%d{mark}{rest}"
    return [day_first] if mark == "." else [day_first, month_first]
