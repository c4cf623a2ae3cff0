import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainbed.core import units


@pytest.mark.parametrize(
    ("parse", "spellings", "amount"),
    [
        (units.parse_rate, ["10Gbit/s", "10 Gbps", "10G", "10gbit", "10Gb/s", "10000Mbit/s", "1e10bit/s"], 10**10),
        (units.parse_size, ["20MB", "20 MB", "20mb", "0.02GB", "20000kB", "20000KB", "20_000_000B"], 20 * 10**6),
        (units.parse_size, ["1MiB", "1024KiB"], 2**20),
        (units.parse_time, ["1.5ms", "1,5ms", "1500us", "1500 µs", "0.0015s", "1.5MS"], 1_500_000),
        (units.parse_share, ["0.5%", "0.5 %"], 0.005),
    ],
)
def test_spellings_agree(parse, spellings, amount):
    assert [parse(text) for text in spellings] == [amount] * len(spellings)


@pytest.mark.parametrize(
    ("parse", "text", "remedy"),
    [
        (units.parse_size, "20", "Did you mean '20kB' or '20MB'"),
        (units.parse_size, "20000000", "Did you mean '20000000B'"),
        (units.parse_size, "20Mb", "bits or bytes"),
        (units.parse_size, "1,500MB", "decimals or thousands"),
        (units.parse_size, "20ms", "not a size"),
        (units.parse_rate, "10GB/s", "80Gbit/s"),
        (units.parse_time, "-1ms", "negative"),
        (units.parse_time, "nan", "not a time"),
        (units.parse_time, "0.1ns", "too small"),
        (units.parse_share, "0.1", "Did you mean '0.1%'"),
        (units.parse_share, "100%", "below 100"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(parse, text, remedy):
    with pytest.raises(ValueError, match=remedy):
        parse(text)


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**15))
def test_formatting_loses_nothing(amount):
    assert units.parse_time(units.format_time(amount)) == amount
    assert units.parse_size(units.format_size(amount)) == amount
    assert units.parse_rate(units.format_rate(amount)) == amount
