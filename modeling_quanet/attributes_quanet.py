"""Splits a name such as "red sweets" into the kind to find and the attribute to choose by."""

import re
from typing import NamedTuple

from .colours_quanet import COLOURS

SPELLINGS = {"gray": "grey", "violet": "purple"}
_COLOURED = re.compile(rf"({'|'.join((*COLOURS, *SPELLINGS))}) (?!and |or )(.+)")
_HAVING = re.compile(r"(.+?) (with|wearing|without|not wearing) (.+)")


class Name(NamedTuple):
    kind: str
    description: str  # of an object of that kind which has the attribute
    colour: str | None = None
    opposite: str | None = None  # the description of one that is without, or with, the thing named
    label: int = 0  # among the names of its lesson, whose first name is then its kind


def parsed(category: str) -> Name:
    """An image-text model does not understand "without", so the bare kind stands for that."""
    if found := _COLOURED.fullmatch(category):
        colour, kind = SPELLINGS.get(found[1], found[1]), found[2]
        return Name(kind, f"{colour} {kind}", colour)
    if found := _HAVING.fullmatch(category):
        kind, having = found[1], f"{found[1]} with {found[3]}"
        lacks = found[2] in ("without", "not wearing")
        return Name(kind, kind, None, having) if lacks else Name(kind, having, None, kind)
    return Name(category, category)
