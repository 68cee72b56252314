"""Tells a typo from a different word, so that `controler` gets a suggestion and `backup_controller` gets none."""

import bisect
import difflib
import re
from collections.abc import Iterable

_MAX_COMPARED = 200
_MAX_LENGTH = 200
# In a shorter word, one changed letter is usually another word: `cpus` and `gpus`, `ios` and `eos`.
_LETTERS_FOR_ONE_EDIT = 5
_LETTERS_FOR_TWO_EDITS = 9
_SHORTEST_ABBREVIATION = 4
_MAX_LETTERS_CUT = 4
_KEYBOARD_ROWS = "qwertyuiop asdfghjkl zxcvbnm"
_SIMILAR_SOUNDS = ("aeiouy", "ck", "csz", "dt")


def correct_typo(word: str, choices: Iterable[str]) -> str | None:
    """Returns the choice of which `word` is plausibly a typo, or None if there is none."""
    by_lower_case, word = {choice.lower(): choice for choice in choices}, word[:_MAX_LENGTH].lower()
    known = sorted(by_lower_case)
    # Among thousands of nodes, only the neighbours in alphabetical order are compared.
    start = max(0, min(bisect.bisect(known, word) - _MAX_COMPARED // 2, len(known) - _MAX_COMPARED))
    candidates = [choice for choice in known[start : start + _MAX_COMPARED] if _is_typo(word, choice)]
    best = difflib.get_close_matches(word, candidates, n=1, cutoff=0)
    return by_lower_case[best[0]] if best else None


def _is_typo(typed: str, choice: str) -> bool:
    """Compares word by word, so that a shared part such as `max_` cannot make two different names look alike."""
    typed_words, choice_words = _words(typed), _words(choice)
    typed_text, choice_text = "".join(typed_words), "".join(choice_words)
    if typed_text == choice_text:
        return True
    if len(typed_words) != len(choice_words):
        return len(typed_text) >= _LETTERS_FOR_ONE_EDIT and _within_edits(typed_text, choice_text, 1)
    differing = [pair for pair in zip(typed_words, choice_words, strict=True) if pair[0] != pair[1]]
    return len(differing) == 1 and _is_misspelt_word(*differing[0], has_context=len(typed_words) > 1)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name)


def _is_misspelt_word(typed: str, word: str, *, has_context: bool) -> bool:
    if typed.isdigit() or word.isdigit():
        # `gpu1` may be a slip for `gpu01`. A bare number is just another number.
        return has_context and typed.isdigit() and word.isdigit() and _within_edits(typed, word, 1)
    if len(typed) >= _SHORTEST_ABBREVIATION and word.startswith(typed):
        return len(word) - len(typed) <= _MAX_LETTERS_CUT
    if typed[0] != word[0] and typed[:2] != word[1::-1]:
        return False
    length = max(len(typed), len(word))
    if length >= _LETTERS_FOR_ONE_EDIT:
        is_long = min(len(typed), len(word)) >= _LETTERS_FOR_TWO_EDITS
        return _within_edits(typed, word, 2 if is_long else 1)
    is_swapped_or_doubled = set(typed) == set(word)
    is_letter_dropped = len(typed) < len(word)
    return _within_edits(typed, word, 1) and (is_swapped_or_doubled or is_letter_dropped or typed[:-1] == word)


def _within_edits(first: str, second: str, edits: int) -> bool:
    """Returns whether the texts differ by at most `edits` added, dropped, mistyped or swapped characters."""
    while first and second and first[0] == second[0]:
        first, second = first[1:], second[1:]
    if first == second or not edits:
        return first == second
    rests = [(first[1:], second), (first, second[1:])]
    if first and second and _can_be_mistyped(first[0], second[0]):
        rests.append((first[1:], second[1:]))
    if first[:2] == second[:2][::-1]:
        rests.append((first[2:], second[2:]))
    return any(_within_edits(*rest, edits - 1) for rest in rests)


def _can_be_mistyped(first: str, second: str) -> bool:
    """Returns whether one character is easily typed for the other. `slack` is not a typo of `stack`."""
    if first.isdigit() or second.isdigit() or first + second in _KEYBOARD_ROWS or second + first in _KEYBOARD_ROWS:
        return True
    return any(first in letters and second in letters for letters in _SIMILAR_SOUNDS)
