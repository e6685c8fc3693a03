"""Parse dates and timestamps as seconds since the Unix epoch."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hetaug_pl.data.tables.columns import Column, filter_matches, matches_any
from hetaug_pl.data.tables.number_parsing import nullify_blanks

SECONDS_PER_DAY = 86_400
#: A date with separators, or with a month name.
DATE_PATTERN = (
    r"(?i)^\d{1,4}([-/.年] ?\d\d?[-/.月] ?\d|-\d\d$)|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d"
)
TIME_PATTERN = (
    r"(?i)(?:T|\b)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r"\pZ*(?P<meridiem>[ap]m)?\pZ*(?:Z|UTC|GMT)?"
    r"(?:(?P<sign>[+-])(?P<offset_hour>\d\d?):?(?P<offset_minute>\d\d)?)?(?: UTC)?"
)
COMPACT_TIMESTAMP = r"^((?:19|20)\d{6})T?(\d\d)(\d\d)(\d\d)(Z?)$"
#: Weekday names, ordinal suffixes and separators, which are removed before `strptime`.
IGNORED_TOKENS = re.compile(
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)|(?<=sep)t\b|[-/.,年月日]", re.I
)
UNAMBIGUOUS_FORMATS = (
    "%Y %m %d",
    "%Y %m",
    "%m %Y",
    *(
        date_format.replace("%b", month)
        for date_format in ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%b %Y", "%d%b%Y")
        for month in ("%b", "%B")
    ),
)
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",)
#: `strptime` maps these two-digit years to the future, where they are more often years of birth.
AMBIGUOUS_YEARS = range(2040, 2069)
#: The serial number of 1970-01-01 in a spreadsheet, and the serial numbers that are accepted.
SERIAL_EPOCH, MIN_SERIAL, MAX_SERIAL = 25_569, 10_000, 80_000
MIN_UNIX_TIME, MAX_UNIX_TIME = 1e8, 1e10


def has_dates(column: Column) -> bool:
    """Detect a date column from its first cell that contains a nonzero digit.

    Args:
        column: The column to inspect.

    Returns:
        `True` if that cell matches a date pattern.
    """
    if column.has_lists or pa.types.is_floating(column.cells.type):
        return False
    cells = column.cells.cast(pa.large_string())
    first_index = pc.index(pc.match_substring_regex(cells, r"[1-9]"), True).as_py()
    if first_index < 0:
        return False
    cell = pc.utf8_trim_whitespace(cells[first_index : first_index + 1])
    return matches_any(cell, DATE_PATTERN) and not matches_any(cell, r"^\d+(\.\d{3})+")


def parse_timestamps(column: Column) -> np.ndarray:
    """Parse a column as Unix times in seconds. A time without an offset is interpreted as UTC.

    Args:
        column: Dates or timestamps, as text or numbers.

    Returns:
        A float64 array `[num_rows]`, with NaN for a missing value.

    Raises:
        InputError: If a cell is not a date, or if the column does not determine the order of day and month.
    """
    uniques = column.encode_dictionary()
    strings = nullify_blanks(pc.replace_substring_regex(uniques.keys, r"^(NaT|0000-00-00.*)$", ""))
    strings = pc.replace_substring_regex(strings, COMPACT_TIMESTAMP, r"\1 \2:\3:\4\5")
    if pc.all(pc.match_substring_regex(strings, r"^-?\d+(\.\d+)?(e\+?\d+)?$")).as_py():
        return _convert_numbers(column, strings)[uniques.indices]
    dates = pc.replace_substring_regex(strings, TIME_PATTERN, " ", max_replacements=1)
    timestamps = _parse_date_column(column, pc.utf8_trim_whitespace(dates)) + _parse_times(strings)
    return timestamps[uniques.indices]


def _parse_date_column(column: Column, dates: pa.Array) -> np.ndarray:
    """Return the Unix time of each date's midnight in UTC, or NaN for null."""
    encoded = dates.dictionary_encode()
    timestamps = pa.array(_parse_dates(column, encoded.dictionary))
    return timestamps.take(encoded.indices).to_numpy(zero_copy_only=False)


def _parse_times(strings: pa.Array) -> np.ndarray:
    """Return the seconds since the date's midnight in UTC, or 0 for a string without a time."""
    matches = pc.extract_regex(strings, TIME_PATTERN)

    def get_group(name: str) -> pa.Array:
        return pc.utf8_lower(pc.struct_field(matches, name).fill_null(""))

    hour, minute, second, offset_hour, offset_minute = (
        pc.utf8_lpad(get_group(name), 1, "0").cast(pa.float64()).to_numpy()
        for name in ("hour", "minute", "second", "offset_hour", "offset_minute")
    )
    is_am, is_pm, is_negative_offset = (
        pc.equal(get_group(name), value).to_numpy(zero_copy_only=False)
        for name, value in (("meridiem", "am"), ("meridiem", "pm"), ("sign", "-"))
    )
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    offset = np.where(is_negative_offset, -1, 1) * (3600 * offset_hour + 60 * offset_minute)
    return 3600 * hour + 60 * minute + second - offset


def _parse_dates(column: Column, dates: pa.Array) -> np.ndarray:
    """Parse distinct dates under the one order of day, month and year that is valid for all of them."""
    strings = dates.to_pylist()
    orders = [DAY_FIRST, MONTH_FIRST, *([YEAR_FIRST] if matches_any(dates, r"^\d\d-\d\d-\d\d$") else [])]
    results, failures = [], []
    for order in orders:
        timestamps: list[float] = []
        for string in strings:
            if (date := _parse_date(string, order)) is None:
                failures.append((len(timestamps), string))
                break
            if date.year in AMBIGUOUS_YEARS and str(date.year) not in string:
                raise column.make_error(f"the century of {string!r} is ambiguous. Write dates as YYYY-MM-DD.")
            timestamps.append(date.timestamp())
        else:
            results.append(np.array(timestamps, float))
            # Dates such as 01.02.2024 have the day first in every locale that writes them.
            if not matches_any(dates, r"^\d\d?[-/ ]"):
                break
    if not results:
        raise column.make_error(f"{max(failures)[1]!r:.60} is not a date in the format of the other rows.")
    if (is_ambiguous := (np.array(results) != results[0]).any(0)).any():
        example = strings[is_ambiguous.argmax()]
        raise column.make_error(f"the order of day and month in {example!r} is ambiguous. Use YYYY-MM-DD.")
    return results[0]


def _parse_date(string: str, order: tuple[str, ...]) -> datetime | None:
    fields = " ".join(IGNORED_TOKENS.sub(" ", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", string)).split())
    for date_format in (*order, *UNAMBIGUOUS_FORMATS):
        with suppress(ValueError):
            return datetime.strptime(fields, date_format).replace(tzinfo=UTC)
    return None


def _convert_numbers(column: Column, strings: pa.Array) -> np.ndarray:
    """Convert years, YYYYMMDD, spreadsheet serial numbers, or Unix times in s, ms, us or ns."""
    values = strings.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if len(filter_matches(strings, r"^[12]\d{3}(\d{4})?$")) == len(strings.drop_null()):
        return _parse_date_column(column, pc.replace_substring_regex(strings, r"^(\d{4})$", r"\1-01-01"))
    if np.nanmin(values) >= MIN_SERIAL and np.nanmax(values) <= MAX_SERIAL:
        return np.round((values - SERIAL_EPOCH) * SECONDS_PER_DAY)
    for ticks_per_second in (1, 1e3, 1e6, 1e9):
        if MIN_UNIX_TIME <= np.nanmax(np.abs(values)) / ticks_per_second < MAX_UNIX_TIME:
            return values / ticks_per_second
    example = strings[int(np.nanargmin(values))].as_py()
    raise column.make_error(f"{example!r} is not a date. List a column of numbers under `numeric`.")
