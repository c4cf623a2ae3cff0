"""Finds tokens, keys and passwords: by the name that they are given, by their place in a URL, or by their shape."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

MASK = "***"
REFERENCE = re.compile(r"\$\{secret:([A-Za-z_][A-Za-z0-9_]*)\}")  # stands for an environment variable's value


class Credential(NamedTuple):
    start: int
    end: int
    name: str  # that suits a variable which holds it


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


# These patterns are for a name's words, in lower case and with spaces between them.
_CERTAIN = _any_of(
    r"""
    (password|passwd|passphrase|secret)s?\b
    (api|auth|access|private|secret|account|storage|license|hf|hub|wandb)\s?(token|key)s?\b
    """
)
_CERTAIN_ID = re.compile(r"(access key|secret) id$")
# These also name innocent things, as in --eos-token and --data-key.
_AMBIGUOUS = _any_of(
    r"""
    \w*tokens? (?!monkey)\w*keys? \w*pass pwd pw pat auth authorization bearer credentials? creds cookie sig signature
    """
)
_INNOCENT = re.compile(
    r"\b((eos|bos|eot|eod|pad|unk|sep|cls|mask|stop|special) tokens?|(by|forward|backward|low|high|band) ?pass)$"
)
# As the last word, these say that the value is about a credential, and is none.
_ABOUT = _any_of(
    """
    files? path dir name ids? type mode method format url endpoint sock env var len length limit budget count size
    dim dropout rate ratio prob weight level strategy policy
    """
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SHELL_VARIABLE = re.compile(r"\$([A-Z_][A-Z0-9_]*|[a-z_]+|[{(].*)", re.DOTALL)
_SETTING = re.compile(r"-?\d{1,6}(\.\d+)?(e-?\d+)?[A-Za-z%/]{0,6}|<.*>|\[\w+\]|(~|\.\.?)/.*")
_PIN = re.compile(r"\d{4,}")
_KEY_LIKE = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{12}")
_SHORTEST_TOKEN = 8

_VALUE = r"""(?:"(?P<double>(?:[^"\\]|\\.)*)"|'(?P<single>[^']*)'|["']?(?P<bare>[^\s"';&|]+))"""
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,200})"
# Each only looks ahead at its value, which may hold further names.
_ASSIGNED = re.compile(rf"""{_NAME}(?=(?:\s?=\s?|\\?["']?:\s*\\?)(?:(?:Bearer|Basic|[Tt]oken) )?{_VALUE})""")
_OPTION = re.compile(rf"""(?<![\w-])(?P<name>--?[A-Za-z][\w.-]{{0,200}})(?=(?:["']?,\s*|\s+)(?!["']?-){_VALUE})""")
_PLACES = {
    "URL_PASSWORD": re.compile(r"""://[^\s:/@"']*:(?!\d+/)([^\s"']{1,500}?)@(?![^\s/"']*@)"""),
    "URL_TOKEN": re.compile(r"(?:https?://(?=[\w.~%-]{16,}:?@)|hooks\.slack\.com/services/)([\w.~%/-]+)"),
    "BEARER_TOKEN": re.compile(r"\bBearer ([\w.~+/=-]{8,})"),
    "USER_PASSWORD": re.compile(r"""(?:(?<!\S)-u|--user)[ =]["']?[\w.@-]+:(?!\d+\b)([^\s"']+)"""),
    "LOGIN_KEY": re.compile(r"\bwandb login (?:--\w+ )*(\w[\w-]{7,})"),
}
_KNOWN_SHAPE = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        hf_[A-Za-z0-9]{20,} | gh[pousr]_[A-Za-z0-9]{20,} | github_pat_\w{20,} | glpat-[\w-]{16,} | sk-[\w-]{20,}
        | [sr]k_(?:live|test)_\w{16,} | xox[a-z]-[\w-]{10,} | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,}
        | ya29\.[\w.-]{20,} | (?:nvapi|pypi)-[\w-]{30,} | wandb_v1_\w{20,} | dapi[0-9a-f]{32}
        | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
        | -----BEGIN[A-Z ]*PRIVATE\ KEY-----.*?(?:-----END[A-Z ]*PRIVATE\ KEY-----|\Z)
    )""",
    re.VERBOSE | re.DOTALL,
)
_LONG_WORD = re.compile(r"(?<![\w/.+-])[A-Za-z0-9+][A-Za-z0-9+/_-]{23,}={0,2}(?![\w/.+-])")
_HEX_KEY = re.compile(r"[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64}")
_DIGEST = re.compile(r"(?i)rev|commit|sha|hash|digest|checksum|md5|version|ref|git|id\b")
_CHARACTER_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_LONGEST_RANDOM_RUN = 2.5  # on average. Words, as in a model's name, make longer ones


def is_credential(name: str, value: str, is_variable: bool = False) -> bool:
    """Whether an option or variable of this name is given one. A name in capitals is taken for a variable's."""
    words = [word.lower() for word in _WORD.findall(name)]
    phrase = " ".join(words)
    if not words or _is_no_value(value):
        return False
    if _ABOUT.fullmatch(words[-1]):
        return bool(_CERTAIN_ID.search(phrase))
    if _CERTAIN.search(phrase):
        return True
    if _INNOCENT.search(phrase) or not any(map(_AMBIGUOUS.fullmatch, words)):
        return False
    is_variable = is_variable or name.isupper()
    is_plain = phrase in ("token", "key") or phrase.endswith("pass")
    if value.startswith("/"):  # a path, or Base64
        return is_plain or (is_variable and phrase.endswith(("token", "key")))
    if _PIN.fullmatch(value) and is_plain:
        return True
    if _SETTING.fullmatch(value) or (value.isdigit() and "tokens" in words):
        return False
    return is_variable or _option_takes_credential(words, value)


def _option_takes_credential(words: Sequence[str], value: str) -> bool:
    """One of its words is ambiguous."""
    last = words[-1]
    if not _AMBIGUOUS.fullmatch(last):
        return False
    if words in (["token"], ["key"]):
        return True
    if last.endswith(("key", "keys", "tokens")):
        return bool(_KEY_LIKE.search(value))
    return not last.endswith("token") or len(value) >= _SHORTEST_TOKEN


def _is_no_value(value: str) -> bool:
    is_switch = value.lower() in ("", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null", "auto")
    return is_switch or value.startswith((MASK, "`")) or bool(_SHELL_VARIABLE.fullmatch(value))


def variable_name(name: str) -> str:
    """`--hf-token` as HF_TOKEN."""
    plain = re.sub(r"[^A-Za-z0-9]+", "_", name.rpartition(".")[2]).strip("_").upper()
    return plain if plain[:1].isalpha() else f"SECRET_{plain}".rstrip("_")


def find_in_text(text: str, label: str = "") -> list[Credential]:
    """In a shell's line, a URL, JSON or YAML. `label` is the option or variable whose value the text is."""
    found = [*_by_name(text), *_by_place(text), *_by_shape(text, label)]
    taken = [reference.span() for reference in REFERENCE.finditer(text)]
    apart = []
    found.sort(key=lambda item: item.end - item.start, reverse=True)  # of those that overlap, keep the longest
    for credential in found:
        if all(credential.end <= start or end <= credential.start for start, end in taken):
            taken.append((credential.start, credential.end))
            apart.append(credential)
    return sorted(apart)


def find_in_command(words: Sequence[str]) -> list[list[Credential]]:
    """For each word. No shell reads these, so an option's value runs to the end of its word."""
    return [_find_in_word(word, before) for before, word in pairwise(["", *words])]


def _find_in_word(word: str, before: str) -> list[Credential]:
    option = before if re.fullmatch(r"--?[\w.-]+", before) else ""
    if not REFERENCE.search(word):
        if not word.startswith("--") and not re.fullmatch(r"-\w", word) and is_credential(option, word):
            return [Credential(0, len(word), variable_name(option))]
        name, _, value = word.partition("=")
        is_script = re.fullmatch(r"-[a-z]*c", option)
        if not is_script and re.fullmatch(r"[+\w.-]+", name) and is_credential(name, value):
            return [Credential(len(name) + 1, len(word), variable_name(name))]
    context = {"-u": "-u ", "--user": "--user ", "login": "wandb login "}.get(before, "")
    found = find_in_text(context + word, option)
    return [Credential(item.start - len(context), item.end - len(context), item.name) for item in found]


def mask(text: str) -> str:
    """For showing text that may hold a credential."""
    for credential in reversed(find_in_text(text)):
        text = text[: credential.start] + MASK + text[credential.end :]
    return text


def _by_name(text: str) -> Iterator[Credential]:
    for match in (*_ASSIGNED.finditer(text), *_OPTION.finditer(text)):
        part = str(match.lastgroup)
        value = match[part].rstrip(",]})\\") if part == "bare" else match[part]
        is_prose = match["name"] == "key" and text[match.end()] == ":"
        if is_credential(match["name"], value) and not is_prose:
            yield Credential(match.start(part), match.start(part) + len(value), variable_name(match["name"]))


def _by_place(text: str) -> Iterator[Credential]:
    for name, pattern in _PLACES.items():
        for match in pattern.finditer(text):
            if not _is_no_value(match[1]):
                yield Credential(*match.span(1), name)


def _by_shape(text: str, label: str) -> Iterator[Credential]:
    for match in _KNOWN_SHAPE.finditer(text):
        yield Credential(*match.span(), variable_name(label))
    for match in _LONG_WORD.finditer(text):
        lead = text[max(match.start() - 30, 0) : match.start()] or label
        if _looks_random(match[0]) or (_HEX_KEY.fullmatch(match[0]) and not _DIGEST.search(lead)):
            yield Credential(*match.span(), variable_name(label))


def _looks_random(word: str) -> bool:
    if not all(re.search(kind, word) for kind in ("[a-z]", "[A-Z]", r"\d")):
        return False
    longest_piece = max(re.split(r"[/_-]", word), key=len)
    runs = _CHARACTER_RUN.findall(longest_piece)
    return len(longest_piece) >= 18 and len(longest_piece) <= _LONGEST_RANDOM_RUN * len(runs)
