"""Words and numbers as people type them: in any letter case, and with either decimal mark."""

import re
from collections.abc import Iterable

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,. '\u2019\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,](\d+))?")
_COMMA_OF_EITHER_KIND = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MONTHS = "january february march april may june july august september october november december"
_NAMED_MONTH = re.compile(r"(?:(\d\d?)[ -]([a-z]{3,9})|([a-z]{3,9}) (\d\d?),?)[ -](\d{4})(?!\d)", re.IGNORECASE)


def spelled(word: str, choices: Iterable[str]) -> str:
    """The choice that differs from the word only in letter case. With none or several, the word itself."""
    alike = {choice for choice in choices if choice.lower() == word.lower()}
    return alike.pop() if len(alike) == 1 else word


def with_decimal_point(number: str, within: object = None) -> str:
    """`1,5` as 1.5 and `1,234.5` as 1234.5. ValueError for `1,234`, which quotes the text that it stands `within`."""
    if _COMMA_OF_EITHER_KIND.fullmatch(number):
        problem = f"the comma in '{within or number}' could mark decimals or thousands."
        raise ValueError(f"{problem} Use a decimal point, or none.")
    grouped = _GROUPED.fullmatch(number)
    if grouped and (grouped[1] != "." or grouped[2] or number.count(".") > 1):
        number = number.replace(grouped[1], "")
    return number.replace(",", ".")


def with_month_number(text: str) -> str:
    """`3 Mar 2025` and `March 3, 2025` as 2025-03-03, with whatever follows. Any other text as it is."""
    if match := _NAMED_MONTH.match(text):
        for number, month in enumerate(_MONTHS.split(), 1):
            if month.startswith((match[2] or match[3]).lower()):
                return f"{match[5]}-{number:02}-{int(match[1] or match[4]):02}{text[match.end() :]}"
    return text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
