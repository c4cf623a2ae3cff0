"""Users' JSON, without the leniency of Python's reader."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

from trainbed.core.documents import TOO_DEEP, whole_characters
from trainbed.core.errors import InputError


def parse_json(text: str, name: str, spell: Callable[[str], str] | None = None) -> Any:
    """`spell` gives a key its usual spelling."""

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        pairs = [(spell(key), value) for key, value in pairs] if spell else pairs
        found = dict(pairs)
        if len(found) < len(pairs):
            uses = Counter(key for key, _ in pairs)
            twice = max(uses, key=uses.__getitem__)
            raise InputError(f"{name}: the key {twice[:60]!r} stands twice in one object. Keep one of the two.")
        return found

    def no_number(word: str) -> NoReturn:
        raise InputError(f"{name}: it has {word} where a number belongs. Correct or remove that entry.")

    try:
        data = json.loads(text, object_pairs_hook=mapping, parse_constant=no_number)
        if "\\ud" in text.lower():
            whole_characters(json.dumps(data, ensure_ascii=False), name)
        return data
    except json.JSONDecodeError as error:
        raise InputError(f"{name}:{error.lineno}: it is not JSON ({error.msg}). Is it complete? Correct it.") from None
    except RecursionError:
        raise InputError(f"{name}: {TOO_DEEP}") from None
    except ValueError:
        raise InputError(f"{name}: it has a number with thousands of digits. Correct it.") from None
