"""Dollars as users write them, and dollars and long times as Trainbed shows them."""

import math
import re

from trainbed.core.spelling import with_decimal_point

_DOLLARS = re.compile(r"(?:US)?\$?\s*(\d[\d.,]*|\.\d+)([eE][-+]?\d{1,2})?\s*(?:\$|USD)?", re.IGNORECASE)


def parse_dollars(value: object) -> float:
    match = _DOLLARS.fullmatch(str(value).strip())
    digits = with_decimal_point(match[1], value) if match else ""
    dollars = float(digits + (match[2] or "")) if match and digits.count(".") < 2 else math.inf
    if math.isinf(dollars):
        raise ValueError(f"'{value}' is not an amount of dollars, zero or more. Write it as in '2.50'.")
    return dollars


def show_dollars(dollars: float) -> str:
    return f"${dollars:,.2f}"


def show_span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:,.1f} s"
    return f"{seconds / 60:,.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def up_to_cents(dollars: float) -> float:
    return math.ceil(dollars * 100 - 1e-8) / 100
