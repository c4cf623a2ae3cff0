"""Dollars and long times, as users write them and as Trainbed shows them."""

import math
import re

_SECONDS = {"s": 1, "sec": 1, "min": 60, "h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_DOLLARS = re.compile(r"(?:US)?\$?\s*(\d[\d.,]*|\.\d+)([eE][-+]?\d{1,2})?\s*(?:\$|USD)?", re.IGNORECASE)


def parse_dollars(value: object) -> float:
    match = _DOLLARS.fullmatch(str(value).strip())
    digits = match[1] if match else ""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", digits):
        raise ValueError(f"the comma in '{value}' could mark decimals or thousands. Use a decimal point, or none.")
    grouped = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", digits)
    digits = digits.replace(",", "" if grouped else ".")
    if not match or digits.count(".") > 1:
        raise ValueError(f"'{value}' is not an amount of dollars, zero or more. Write it as in '2.50'.")
    return float(digits + (match[2] or ""))


def parse_span(value: object) -> float:
    """Seconds."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d*)?|\.\d+)\s*([a-z]*)", str(value).strip().lower())
    if match and not match[2] and not float(match[1]):
        return 0.0
    unit = match[2] if match else ""
    factor = _SECONDS.get(unit.removesuffix("s") if len(unit) > 2 else unit)
    if not match or not factor:
        raise ValueError(f"'{value}' is not a time. Write a number and s, min, h or d, as in '90min'.")
    return float(match[1]) * factor


def show_dollars(dollars: float) -> str:
    return f"${dollars:,.2f}"


def show_span(seconds: float) -> str:
    unit = "s" if seconds < 120 else "min" if seconds < 7200 else "h"
    return f"{seconds / _SECONDS[unit]:,.1f} {unit}"


def up_to_cents(dollars: float) -> float:
    return math.ceil(dollars * 100 - 1e-8) / 100
