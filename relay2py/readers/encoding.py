"""Bytes to text, however an editor, a shell or Windows saved them."""

from __future__ import annotations

import codecs
import re

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32. A byte that is not UTF-8 is taken as Windows-1252."""
    encoding = _wide_encoding(data)
    if encoding:
        return data.decode(encoding, errors="replace")
    text = data.decode("utf-8", errors="surrogateescape")
    return text if text.isascii() else _STRAY_BYTE.sub(_as_cp1252, text)


def _as_cp1252(stray: re.Match[str]) -> str:
    return bytes([ord(stray[0]) & 0xFF]).decode("cp1252", errors="replace")


def _wide_encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in that every other byte of mostly ASCII text is zero.
    even, odd = data[0:4096:2], data[1:4096:2]
    for low, high, encoding in ((even, odd, "utf-16-le"), (odd, even, "utf-16-be")):
        if high.count(0) * 2 > len(high) and low.count(0) * 20 < len(low):
            return encoding
    return ""


def tidy_text(text: str) -> str:
    """Text with no byte-order mark, whose lines end in line feeds."""
    text = text.lstrip("\ufeff")
    if "\r" in text:
        # Beside line feeds, a lone carriage return is a progress bar's, and starts no line.
        text = re.sub(r"\r{1,3}\n", "\n", text) if "\n" in text else text.replace("\r", "\n")
    return text
