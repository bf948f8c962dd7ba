"""Category prompts and quantity-oriented prompts (sections 3.2 and 4.1 of the paper)."""

import re
from bisect import bisect_right
from functools import lru_cache

from .plurals_quanet import plural, singular

BIN_EDGES = (10, 20, 50, 100, 200, 500, 1000)
INTERVALS = (1, 2, 3, 5, 10, 20, 35, 50)
STEPS_PER_SIDE = 3
LONGEST_PROMPT = 1000  # characters

_QUESTION = re.compile(
    r"^(?:how many|count(?: all)?(?: of)?(?: the)?|(?:the )?number of|a photo of) (.+?)"
    r"(?: (?:are|is) there| (?:do|can) you see| are| is)?"
    r"(?: in (?:the|this) (?:photo|picture|image))?$"
)


@lru_cache(maxsize=4096)
def category_of(text: str) -> str:
    """The thing that a prompt names: "How many Apples are there?" gives "apples"."""
    if len(text) > LONGEST_PROMPT:
        raise ValueError(
            f"The prompt is too long: {len(text):,} characters, and the limit is "
            f"{LONGEST_PROMPT:,}. Name the thing in a few words."
        )
    words = " ".join(text.lower().replace("_", " ").split()).strip(" .?!")
    if not any(character.isalnum() for character in words):
        raise ValueError('The prompt is empty. Name what to count, such as "apples".')
    question = _QUESTION.match(words)
    return plural(question[1] if question else words)


def category_prompt(text: str) -> str:
    """The prompt without a number, encoded on its own so that the count cannot leak into it."""
    return f"a photo of {category_of(text)}"


def one_prompt(text: str) -> str:
    """The prompt for one such object, which tells kinds apart better than the plural does."""
    return f"a photo of a {singular(category_of(text))}"


def interval(count: int) -> int:
    """The gap between counterfactual counts, which grows with the true count."""
    return INTERVALS[bisect_right(BIN_EDGES, count)]


def quantities(count: int) -> list[int]:
    """Seven evenly spaced counts around the true one, shifted up where one would be negative."""
    gap = interval(count)
    below = min(STEPS_PER_SIDE, count // gap)
    return [count + (step - below) * gap for step in range(2 * STEPS_PER_SIDE + 1)]


def quantity_prompts(text: str, count: int) -> tuple[list[str], int]:
    """The factual and counterfactual prompts in rising order, and the factual one's index."""
    numbers, category = quantities(count), category_of(text)
    return [f"a photo of {number} {category}" for number in numbers], numbers.index(count)
