"""Tests of the parsing and encoding of numeric, date, text and categorical cells."""

import json
import math
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from shop_tables import ITEMS, NO_FEATURES, make_shop_tables, parse_cells

from hetaug_pl import InputError
from hetaug_pl.data.tables.columns import Column
from hetaug_pl.data.tables.date_parsing import parse_timestamps
from hetaug_pl.data.tables.encoders import ENCODERS
from hetaug_pl.data.tables.tokenization import tokenize_with_ngrams
from hetaug_pl.utils.file_io import escape_csv_formula

TIMESTAMPS = [datetime(2023, 8, 3, 0, 5, tzinfo=UTC), datetime(2024, 2, 29, 17, 30, tzinfo=UTC)]


def make_column(values):
    return Column("items.csv, column value", pa.array(values))


def encode_values(kind, values, state):
    block = ENCODERS[kind](make_column(values), state)
    return block if isinstance(block, np.ndarray) else block.toarray()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["$1,200.50", "-$3", "$-4", "($5.25)", "$ -", "7", "NA"], [1200.5, -3, -4, -5.25, 0, 7, math.nan]),
        (["$1,250", "$980"], [1250, 980]),
        (["1.200,50 €", "-3\N{NO-BREAK SPACE}€"], [1200.5, -3]),
        (["\uff12\uff0e\uff15", "3"], [2.5, 3]),
        (["EUR 2.5", "EUR 3"], [2.5, 3]),
        (["12.5%", "-50 %", "0", ""], [0.125, -0.5, 0, math.nan]),
        (["Yes", " no", "Y", "FALSE", "1", None], [1, 0, 1, 0, 1, math.nan]),
        (["12,34,567.5", "20-"], [1234567.5, -20]),
        (["1.250", "12.500", "0"], [1.25, 12.5, 0]),
        (["1.125", "2", "3"], [1.125, 2, 3]),
        (["1.250", "980", "0.5"], [1.25, 980, 0.5]),
        (["1.250", "980", "1.000.000"], [1250, 980, 1e6]),
    ],
)
def test_number_formats_are_parsed(values, expected):
    np.testing.assert_array_equal(make_column(values).to_numbers(), expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["$1", "£2"], r"'\$1' and '£2' have different units"),
        (["5%", "0.2"], "'0.2' has no percent sign"),
        (["no", "3"], "'no' is not a number"),
        (["$5k"], r"'\$5k' is not a number"),
        (["640", "2.300"], "'2.300' could have a decimal or a thousands separator"),
        (["640", "2.301"], "'2.301' could have a decimal or a thousands separator"),
        (["640"] * 2000 + ["2.000"], "'2.000' could have a decimal or a thousands separator"),
        (["2.300 €"], "'2.300 €' could have a decimal or a thousands separator"),
        ([[[1.0]], [[2.0]]], "expected scalars or flat lists"),
    ],
)
def test_invalid_or_ambiguous_numbers_raise_input_error(values, message):
    with pytest.raises(InputError, match=f"items.csv, column value: {message}"):
        make_column(values).to_numbers()


def test_fitted_median_resolves_an_ambiguous_point():
    state = {"centre": 2.3, "spread": 1.0, "flag": False}
    assert encode_values("numeric", ["1.100", "2.300", "640"], state)[1, 0] == 0
    with pytest.raises(InputError, match="could have a decimal"):
        encode_values("numeric", ["7.100", "640"], state)


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y-%m-%d %H:%M:%S+00",
        "%Y/%m/%d %H:%M UTC",
        "%d.%m.%Y %H:%M",
        "%d/%m/%y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d-%b-%y %H:%M",
        "%A, %B %d, %Y %I:%M%p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%Y年%m月%d日 %H:%M",
    ],
)
@pytest.mark.parametrize("feature_kind", ["numeric", "datetime"])
def test_date_formats_give_the_same_features(date_format, feature_kind):
    values = ["", *(timestamp.strftime(date_format) for timestamp in TIMESTAMPS), "N/A"]
    expected = [math.nan, *(timestamp.timestamp() for timestamp in TIMESTAMPS), math.nan]
    np.testing.assert_array_equal(parse_timestamps(make_column(values)), expected)
    np.testing.assert_array_equal(
        encode_values(feature_kind, values, {}), encode_values(feature_kind, [None, *TIMESTAMPS, None], {})
    )


@pytest.mark.parametrize(
    "value",
    [
        "2021-01-01T05:30:00+05:30",
        "2020-12-31 16:00-0800",
        "Jan 1st, 2021",
        "20210101",
        "20210101T000000Z",
        "2021-01",
        "2021",
        "1609459200",
        "1609459200000",
        "44197",
        1609459200.0,
        date(2021, 1, 1),
    ],
)
def test_offsets_and_numeric_dates_are_converted_to_utc(value):
    assert parse_timestamps(make_column([value, None]))[0] == 1609459200


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/01/2024", "03/04/2024"], "the order of day and month in '03/04/2024' is ambiguous"),
        (["13/01/2024", "01/13/2024"], "'01/13/2024' is not a date in the format of the other rows"),
        (["2024-01-01", "2023-02-29"], "'2023-02-29' is not a date"),
        (["2024-01-01 10:00 PST"], "'2024-01-01.*PST' is not a date"),
        (["25/12/55"], "the century of '25/12/55' is ambiguous"),
        (["3", "4"], "'3' is not a date"),
    ],
)
def test_invalid_or_ambiguous_dates_raise_input_error(values, message):
    with pytest.raises(InputError, match=f"items.csv, column value: {message}"):
        parse_timestamps(make_column(values))


def test_datetime_features_have_the_cycles_that_vary():
    dates = [date(1970, 1, 1) + timedelta(days) for days in (0, 7, 8)]
    features = encode_values("datetime", dates, state := {})
    assert state["cycles"] == ["year", "week"]
    assert features[:, 0] == pytest.approx(np.arcsinh(np.array([-7, 0, 1]) / 4))
    assert features[:, 3] == pytest.approx([0, 0, math.sin(2 * math.pi / 7)])
    assert encode_values("datetime", [None, dates[2]], json.loads(json.dumps(state))).tolist() == [
        [0] * 5,
        features[2].tolist(),
    ]


def test_parquet_dates_and_lists_are_features():
    table = dict(
        zip(parse_cells(ITEMS)[0], map(list, zip(*parse_cells(ITEMS)[1:], strict=True)), strict=True)
    )
    table["day"] = [date(2024, 1, day) for day in range(1, 8)]
    table["tags"] = [["b", "A", "b"], [], None, ["a"], ["b"], ["b"], ["b"]]
    parquet.write_table(pa.table(table), "items.parquet")
    item = NO_FEATURES | {"file": "items.parquet", "datetime": ["day"], "categorical": ["tags"]}

    features = make_shop_tables(item=item).graph["item"].x

    assert features[:, 0].tolist() == pytest.approx([math.asinh(day / 2) for day in range(-3, 4)])
    assert features[:4, -2:].tolist() == [[1, 1], [0, 0], [0, 0], [1, 0]]


def test_trailing_period_does_not_create_a_category():
    assert encode_values("categorical", ["red", "Red.", "etc."], {}).tolist() == [[0, 1], [0, 1], [1, 0]]
    assert encode_values("categorical", ["red."], {"values": ["red", "red."]}).tolist() == [[0, 1]]


def test_decimal_codes_are_distinct_categories():
    assert encode_values("categorical", ["8", "8.0", "8.00"], state := {}).tolist() == np.eye(3).tolist()
    assert encode_values("categorical", ["8.0"], state).tolist() == [[0, 1, 0]]
    assert encode_values("categorical", ["8", "8.0", "9"], {}).tolist() == [[1, 0], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("红茶杯, Tea", ["红", "茶", "杯", "红茶", "茶杯", "tea"]),
        ("\N{FULLWIDTH LATIN CAPITAL LETTER A}4コーラ", ["a4", "コ", "ー", "ラ", "コー", "ーラ"]),
        ("ข้าว", ["ข้", "า", "ว", "ข้า", "าว", "ข้าว"]),
        ("पानी और पीना", ["पानी", "और", "पीना"]),
        ("학교에", ["학", "교", "에", "학교", "교에"]),
    ],
)
def test_tokenizer_handles_each_script(text, expected):
    assert tokenize_with_ngrams(text) == expected


def test_unsegmented_texts_share_features_if_they_share_a_word():
    features = encode_values("text", ["我爱足球", "足球比赛", "今晚下雨"], state := {})
    assert (features @ features[0] > 0).tolist() == [True, True, False]
    assert (
        encode_values("text", ["我爱足球"], json.loads(json.dumps(state))).tolist() == features[:1].tolist()
    )


def test_encoder_without_a_stored_tokenizer_splits_at_non_word_characters():
    state = {"words": ["प", "我爱足球", "足"], "weights": [1, 1, 1]}
    assert encode_values("text", ["पानी", "我爱足球"], state).tolist() == [[1, 0, 0], [0, 1, 0]]
    encode_values("text", ["Amélie", "8½"], state := {})
    assert (list(state), state["words"]) == (["words", "weights"], ["8½", "amélie"])


def test_list_items_are_encoded_as_one_document():
    assert encode_values("text", [["red", "hat"], [], ["hat"]], {}) == pytest.approx(
        encode_values("text", ["red hat", "", "hat"], {})
    )


def test_signed_numbers_are_not_escaped_as_formulas():
    literals = ["+4420794600", "+1", "-007", "-1.5", "-2e-3", "-", "++"]
    formulas = ["=1", "+1+1", "-1-A1", "@SUM(A1)", "-A1", "\t=1", "+1\n"]
    assert list(map(escape_csv_formula, literals + formulas)) == literals + [
        f"'{formula}" for formula in formulas
    ]
