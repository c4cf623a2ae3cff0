"""Words and numbers as people type them: in any letter case, and with either decimal mark."""

import re
from collections.abc import Iterable

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,. '\u2019\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,](\d+))?")
_COMMA_OF_EITHER_KIND = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
