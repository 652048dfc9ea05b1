"""Makes other people's text safe for a terminal."""

import re

# Controls other than tab and newline; what reorders or breaks a line; and lone surrogates.
_ACTIVE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)


def harmless(text: str) -> str:
    """Spell out each character that a terminal would act on. Valid JSON stays the same JSON."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
