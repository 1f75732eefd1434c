"""Names items so that they can be told apart, and finds them from what a visitor types."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

_LETTERS_IN_MENU = 70
# Unicode does not store these as a plain letter with an accent, but people type them that way.
_PLAIN_LETTERS = str.maketrans({"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "\u0131": "i"})


class ItemNames:
    """The names of a catalogue's items.

    Args:
        titles: Maps each item's id to its title, which may be empty. The most popular items come first.
    """

    def __init__(self, titles: Mapping[str, str]) -> None:
        self._titles = titles
        self._uses = Counter(map(_as_seen, titles.values()))

    def name(self, item_id: str) -> str:
        """Return an item's name in lists: its title, followed by its id if another item has the same title."""
        if not (title := self._titles[item_id]):
            return f"Item {item_id}"
        return f"{title} · {item_id}" if self._uses[_as_seen(title)] > 1 else title

    def label(self, item_id: str) -> str:
        """Return an item's entry in menus, which always ends with its id."""
        title = self._titles[item_id].strip()
        return f"{shortened(title, _LETTERS_IN_MENU)} · {item_id}" if title else item_id

    @cached_property
    def ids(self) -> dict[str, str]:
        """Maps each label to its item's id, with the most popular items first."""
        return {self.label(item_id): item_id for item_id in self._titles}

    def search(self, typed: str) -> list[str]:
        """Return the labels of the items whose title or id holds all typed words, the best match first.

        Letter case, accents, punctuation and the order of the words do not matter. An item whose id or whole title was
        typed comes first, then those that have the typed words as whole words. Popularity breaks ties.
        """
        if (typed := typed.strip()) in self.ids:
            return [typed]
        words, distances = _words(typed), {}
        for item_id, text in self._searched_texts.items():
            if all(word in text for word in words):
                is_whole_title = sorted(words) == sorted(_words(self._titles[item_id]))
                distances[item_id] = (item_id != typed, not is_whole_title, len(set(words) - set(text.split())))
        return [self.label(item_id) for item_id in sorted(distances, key=distances.__getitem__)]

    @cached_property
    def _searched_texts(self) -> dict[str, str]:
        return {item_id: " ".join(_words(f"{title} {item_id}")) for item_id, title in self._titles.items()}


def shortened(text: str, letters: int) -> str:
    """Cut a text to so many letters by leaving out its middle, because titles often differ only at their end."""
    return text if len(text) <= letters else f"{text[: (letters - 1) // 2]}…{text[-(letters // 2) :]}"


def _as_seen(title: str) -> str:
    """Remove the differences between titles that a reader does not notice."""
    return " ".join(unicodedata.normalize("NFKC", title).casefold().split())


def _words(text: str) -> list[str]:
    """Return a text's words in lower case and without accents. A text without any word is split at its spaces."""
    text = text.casefold()
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text).casefold().translate(_PLAIN_LETTERS)
        text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.findall(r"\w+", text) or text.split()
