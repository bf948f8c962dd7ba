"""English plurals, so that "coin" and "coins" are one prompt.

An image-text model takes the singular for a photo of just one, and may then miss a heap of them.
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
AFTER_NOUN = re.compile(r" (?:of|in|on|at|by|with|without|under|near|from|for|that|which) ")
PARTICIPLE = re.compile(r"\w{2,}[^e]ed(?<!bed)(?<!shed)(?<!sled)")  # as in "car parked"


def is_plural(word: str) -> bool:
    return word in IRREGULAR.values() or bool(re.fullmatch(r"\w+[^sui'’]s", word))  # noqa: RUF001


def plural(phrase: str) -> str:
    """The plural of a noun phrase in lower case. One that is plural already stays as it is."""
    phrase = re.sub(r"^(?:an?|the) ", "", phrase)
    end = found.start() if (found := AFTER_NOUN.search(phrase)) else len(phrase)
    *before, noun = phrase[:end].split(" ")
    if before and PARTICIPLE.fullmatch(noun):
        return f"{plural(' '.join(before))} {noun}{phrase[end:]}"
    # "People walking" is plural already, and "Münzen" is not English.
    described = any(map(is_plural, before)) or not noun.isascii()
    if noun in IRREGULAR:
        noun = IRREGULAR[noun]
    elif not (described or noun in IRREGULAR.values() or UNCHANGED.fullmatch(noun)):
        for ending, replacement in ENDINGS:
            noun, changed = re.subn(f"{ending}$", replacement, noun)
            if changed:
                break
    return " ".join([*before, noun]) + phrase[end:]


def singular(phrase: str) -> str:
    """A phrase whose plural this is, or else the phrase itself."""
    *before, noun = phrase.split(" ")
    guesses = [one for one, many in IRREGULAR.items() if many == noun]
    guesses += [
        re.sub(*rule, noun)
        for rule in (("ies$", "y"), ("(?<=ss|ch|sh|.x|to|go)es$", ""), ("ves$", "f"), ("s$", ""))
    ]
    phrases = (" ".join([*before, guess]) for guess in guesses if guess != noun)
    return next((each for each in phrases if plural(each) == phrase), phrase)
