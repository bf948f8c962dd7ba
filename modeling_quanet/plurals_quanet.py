"""English plurals, so that "coin" and "coins" are one prompt.

CLIP takes the singular for a photo of just one, and may then miss a heap of them.
"""

import re

IRREGULAR = {
    **{"person": "people", "child": "children", "man": "men", "woman": "women", "ox": "oxen"},
    **{"goose": "geese", "mouse": "mice", "louse": "lice", "tooth": "teeth", "foot": "feet"},
    **{"cactus": "cacti", "fungus": "fungi", "nucleus": "nuclei", "bacterium": "bacteria"},
    **{"larva": "larvae", "pupa": "pupae", "stoma": "stomata", "lens": "lenses"},
    **{"persons": "people", "fishes": "fish"},
}
UNCHANGED = re.compile(
    r".*(?:fish|craft|fowl|ware)|sheep|deer|moose|bison|cattle|livestock|salmon|trout|shrimp|dice"
    r"|rice|pasta|bread|broccoli|garlic|sushi|corn|popcorn|furniture|luggage|algae"
)
ENDINGS = (
    (r"(ss|us|ch|sh|x|z|tomato|potato|mango|domino|mosquito)", r"\1es"),
    (r"(lea|loa|shel|cal|hal|wol|scar)f", r"\1ves"),
    (r"knife", "knives"),
    (r"([^aeiou])y", r"\1ies"),
    (r"([a-rt-z])", r"\1s"),
)
# The noun of "bottle of wine" or "car on the left" is the word before this.
AFTER_NOUN = re.compile(r" (?:of|in|on|at|by|with|without|under|near|from|for|that|which|and|or) ")


def plural(phrase: str) -> str:
    """The plural of a noun phrase in lower case. One that is plural already stays as it is."""
    phrase = re.sub(r"^(?:an?|the) ", "", phrase)
    end = found.start() if (found := AFTER_NOUN.search(phrase)) else len(phrase)
    *before, noun = phrase[:end].split(" ")
    described = any(word in IRREGULAR.values() for word in before)  # "people walking"
    if noun in IRREGULAR:
        noun = IRREGULAR[noun]
    elif not (described or noun in IRREGULAR.values() or UNCHANGED.fullmatch(noun)):
        for ending, replacement in ENDINGS:
            noun, changed = re.subn(f"{ending}$", replacement, noun)
            if changed:
                break
    return " ".join([*before, noun]) + phrase[end:]
