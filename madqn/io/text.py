"""The text of a file, whichever way it was saved."""

import lzma
import zipfile
import zlib

from bs4.dammit import UnicodeDammit

from madqn.core.errors import InputError

DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
"""What libraries raise for a file that is missing, cut off, or of another format."""


def decoded(data: bytes) -> str:
    """By the byte-order mark if there is one, else as UTF-8 if it is valid, else Windows-1252."""
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def unreadable(source: object, error: Exception) -> InputError:
    return InputError(f"{source} cannot be read: {getattr(error, 'strerror', None) or error}")
