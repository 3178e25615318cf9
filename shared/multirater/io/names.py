"""Ordering and comparing the names that users give to files, raters and structures."""

import re
import unicodedata


def natural_key(text: str) -> tuple[list[int | str], str]:
    """A sort key that puts ``slice-2`` before ``slice-10``."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,99})", text))], text


def plain_name(name: str) -> str:
    """The same for names that differ only in case, runs of spaces or the encoding of accents."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def squeezed_name(name: str) -> str:
    """Also the same with and without spaces, hyphens and underscores: ``SpinalCord`` is ``spinal_cord``."""
    return re.sub(r"[\s_\-\u2010-\u2015]+", "", plain_name(name)) or name
