"""What the loader's parsers accept, as regular expressions for the JSON Schema.

Editors run them in JavaScript and other tools in Python or Rust, so they use only what all of those share.
"""


def _whole(pattern: str) -> str:
    """The loader ignores spaces around a text."""
    return rf"^\s*(?:{pattern})\s*$"


def _in_any_case(*words: str) -> str:
    """A schema's patterns have no flags."""
    return "|".join("".join(f"[{letter}{letter.upper()}]" for letter in word) for word in words)


# Written as the ASCII that cannot be in a name, so that the letters of every script can.
_IDENTIFIER = r"[^\x00-\x40\x5b-\x5e\x60\x7b-\x7f][^\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\x7f]*"
_DOTTED = rf"{_IDENTIFIER}(?:\.{_IDENTIFIER})*"
_ATTRIBUTE = f"{_DOTTED}:{_DOTTED}"
_KEY = rf"""'[^'\\]*'|"(?:[^"\\]|\\["\\/bfnrtu])*"|-?(?:0|[1-9][0-9]*)|{_ATTRIBUTE}"""
_TARGET = rf"{_ATTRIBUTE}(?:\s*\[\s*(?:{_KEY})\s*\])?"

NAME = f"^{_IDENTIFIER}$"
TARGET = _whole(_TARGET)
TARGET_OR_MODULE = _whole(f"{_TARGET}|{_DOTTED}")
REFERENCE = _whole(rf"\.*{_ATTRIBUTE}")
REFERENCE_OR_MODULE = _whole(rf"\.*{_DOTTED}(?::{_DOTTED})?")
NAME_IN_VLLM = _whole(rf"vllm(?:\.{_DOTTED})?(?::{_DOTTED})?")
NAMES_A_FILE = r"^[^:]*\.py(?::|\s*$)"

# Versions and specifiers, as PEP 440 has them.
_RELEASE = r"(?:[0-9]+!)?[0-9]+(?:\.[0-9]+)*"
_NUMBERED = r"[-_.]?(?:{})[-_.]?[0-9]*"
_PRE = _NUMBERED.format(_in_any_case("alpha", "beta", "preview", "pre", "rc", "a", "b", "c"))
_POST = "-[0-9]+|" + _NUMBERED.format(_in_any_case("post", "rev", "r"))
_SUFFIXES = f"(?:{_PRE})?(?:{_POST})?(?:{_NUMBERED.format(_in_any_case('dev'))})?"
_LOCAL = r"(?:\+[A-Za-z0-9]+(?:[-_.][A-Za-z0-9]+)*)?"
_EXACT = rf"{_RELEASE}(?:\.\*|{_SUFFIXES}{_LOCAL})"
_CLAUSE = "|".join(
    [
        r"===\s*[^\s,;)]*",
        rf"[=!]=\s*[vV]?{_EXACT}",
        rf"(?:~=\s*[vV]?{_RELEASE}\.[0-9]+|[<>]=?\s*[vV]?{_RELEASE}){_SUFFIXES}",
    ]
)

GUARD = rf"^\s*(?:(?:v?{_EXACT}|{_CLAUSE})\s*)?(?:,\s*(?:(?:{_CLAUSE})\s*)?)*$"
BASELINE = rf"^git:\s*\S|{_whole(f'[vV]?{_RELEASE}{_SUFFIXES}{_LOCAL}')}"

# A requirement, as PEP 508 has it. Its URL and its marker are left to the loader.
_DISTRIBUTION = "[A-Za-z0-9](?:[-_.A-Za-z0-9]*[_A-Za-z0-9])?"
_EXTRAS = rf"(?:\[\s*(?:{_DISTRIBUTION}\s*(?:,\s*{_DISTRIBUTION}\s*)*)?\]\s*)?"
_CLAUSES = rf"(?:(?:{_CLAUSE})\s*,\s*)*(?:(?:{_CLAUSE})\s*)?"
REQUIREMENT = rf"^\s*{_DISTRIBUTION}\s*{_EXTRAS}(?:@\s*\S.*|(?:\(\s*{_CLAUSES}\)\s*|{_CLAUSES})(?:;.*\S.*)?)$"
