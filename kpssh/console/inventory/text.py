"""An inventory's bytes as text, within the limits."""

import re
import unicodedata

from kpssh.api.manifests.reading import decode

MOST_BYTES = 4 * 2**20
MOST_LINES = 100_000


def as_text(data: bytes) -> str:
    if len(data) > MOST_BYTES:
        raise ValueError(f"it is larger than {MOST_BYTES // 2**20} MiB; split it")
    # Undecodable bytes can be replaced, because every value that kpssh uses must be ASCII.
    text = re.sub("[\u200b\ufeff\x1a]", "", unicodedata.normalize("NFKC", decode(data, "replace")))
    if "\0" in text:
        raise ValueError("it is not text; save a spreadsheet as CSV")
    text = re.sub("\r\n?", "\n", text)
    if text.count("\n") > MOST_LINES:
        raise ValueError(f"it has more than {MOST_LINES:,} lines; split it")
    return text
