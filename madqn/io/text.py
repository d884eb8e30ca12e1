"""The text of a file, whichever way it was saved."""

import lzma
import zipfile
import zlib

from bs4.dammit import UnicodeDammit

from madqn.core.errors import InputError

DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
"""What libraries raise for a file that is missing, cut off, or of another format."""


def in_utf8(data: bytes) -> bytes:
    """By the byte-order mark if there is one, else as UTF-8 if it is valid, else Windows-1252."""
    # Latin-1 takes any byte, so labels in another code page stay distinct.
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])
    return text.markup if text.original_encoding == "utf-8" else str(text.unicode_markup).encode()


def unreadable(source: object, error: Exception) -> InputError:
    return InputError(f"{source} cannot be read: {getattr(error, 'strerror', None) or error}")
