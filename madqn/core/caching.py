"""Where compiled code is kept between runs."""

import hashlib
from functools import cache
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parents[1]


@cache
def cache_folder(*patterns: str) -> Path:
    """A folder for code compiled from the matching source files. Editing one moves the folder."""
    sources = sorted(path for pattern in patterns for path in _PACKAGE.glob(pattern))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return platformdirs.user_cache_path("madqn") / digest.hexdigest()[:16]
