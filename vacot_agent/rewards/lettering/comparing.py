"""Whether two readings say the same. Text that is hidden or hard to read is never a difference."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate, product
from statistics import fmean
from typing import Literal

from vacot_agent.rewards.boxes import Box

READABLE_HEIGHT, PLAIN_HEIGHT = 16, 24  # of a line, in pixels; a difference needs the second
GARBLED, READABLE, CERTAIN = 0.5, 0.9, 0.98  # the reader's confidence; a misshapen letter gets about the first
MISSPELT_ABOVE = 0.6  # the share of their letters that two spellings of one line have in common
_LOOK_ALIKE = str.maketrans("01l258", "oiizsb")


@dataclass(frozen=True)
class Line:
    text: str
    confidences: tuple[float, ...]  # one for each character
    box: Box
    centre: complex  # in pixels, as x + iy
    axis: complex  # it points along the line, and is as long as the line is high
    gaps: frozenset[int] = frozenset()  # the characters that have room for another letter before them

    @cached_property
    def words(self) -> list["Word"]:
        starts = accumulate((len(part) + 1 for part in self.text.split(" ")), initial=0)
        words = (Word(self, start, part) for start, part in zip(starts, self.text.split(" "), strict=False))
        return [word for word in words if word.key]

    @property
    def key(self) -> str:
        return _key(self.words)

    @property
    def readable(self) -> bool:
        """Fur and folds are read as a letter or two, and with little confidence."""
        length = sum(2 if unicodedata.east_asian_width(letter) == "W" else 1 for letter in self.key)
        varied = len(set(self.key)) > 1
        return length >= 3 and varied and abs(self.axis) >= READABLE_HEIGHT and fmean(_trust(self.words)) >= READABLE


@dataclass(frozen=True)
class Word:
    line: Line
    start: int
    text: str

    @cached_property
    def letters(self) -> list[tuple[str, int]]:
        """Each with its place in the line. Case, accents and punctuation are left out: the reader often errs there."""
        folded = (unicodedata.normalize("NFKD", character).casefold() for character in self.text)
        return [(letter, place) for place, part in enumerate(folded, self.start) for letter in part if letter.isalnum()]

    @cached_property
    def key(self) -> str:
        return "".join(letter for letter, _ in self.letters)


@dataclass(frozen=True)
class Reading:
    lines: tuple[Line, ...] = ()
    size: tuple[int, int] = (1, 1)  # of the part that was read, in pixels


@dataclass(frozen=True)
class LetteringMatch:
    status: Literal["same", "different", "not_checked", "no_text"]  # `no_text` is about the reference
    reason: str = ""  # it follows the subject's name: 'reads "C0LA" where image_1 has "COLA"'
    sure: bool = False  # a difference so plain that it may overrule a judge
    expected: str = ""  # the reference's text that differs, or all of it
    box: Box | None = None  # of the difference, in the image
    reference_box: Box | None = None


@dataclass(frozen=True)
class _Difference:
    expected: Line
    seen: Sequence[Word]
    sure: bool


def has_text(reading: Reading) -> bool:
    return any(line.readable for line in reading.lines)


def compare_readings(reference: Reading, image: Reading, name: str) -> LetteringMatch:
    wanted = [line for line in reference.lines if line.readable]
    if not wanted:
        return LetteringMatch("no_text", f"{name} has no readable text")
    words = [word for line in image.lines for word in line.words]
    known = [word for line in reference.lines for word in line.words]
    missing = [line for line in wanted if not _is_shown(line, words, known)]
    if not missing:
        return LetteringMatch("same", f"reads {_quote(wanted)}, as {name} does", expected=_text(wanted))
    differences = _differences(missing, reference, image)
    if not differences:
        reason = f"does not show {_quote(missing)} well enough to read: it is too small, blurred, hidden or missing"
        return LetteringMatch("not_checked", reason, expected=_text(missing))
    named, first = differences[:3], differences[0]
    reason = ", and ".join(f'"{_text(each.seen)}" where {name} has "{each.expected.text}"' for each in named)
    expected = _text([each.expected for each in named])
    return LetteringMatch(
        "different", f"reads {reason}", first.sure, expected, first.seen[0].line.box, first.expected.box
    )


def _differences(missing: list[Line], reference: Reading, image: Reading) -> list[_Difference]:
    """The surest first, and then the tallest."""
    found = {line: _misspelt(line, reference, image) or _replaced(line, reference, image) for line in missing}
    differences = [each for each in found.values() if each]
    if any(_is_cut(line, image) for line, difference in found.items() if not difference):
        # Whatever cuts one line may cut the others, so only a plain change of letters still counts.
        differences = [replace(each, sure=False) for each in differences if each.sure and not _is_shorter(each)]
    return sorted(differences, key=lambda each: (not each.sure, -abs(each.expected.axis)))


def _is_cut(line: Line, image: Reading) -> bool:
    return any(len(other.key) < len(line.key) and _resembles(other, line) for other in image.lines)


def _is_shorter(difference: _Difference) -> bool:
    return len(_key(difference.seen)) < len(difference.expected.key)


def _key(words: Sequence[Word]) -> str:
    return "".join(word.key for word in words)


def _trust(words: Sequence[Word]) -> list[float]:
    return [word.line.confidences[place] for word in words for _, place in word.letters]


def _text(parts: Sequence[Word] | Sequence[Line]) -> str:
    return " ".join(part.text for part in parts)


def _quote(lines: Sequence[Line]) -> str:
    return ", ".join(f'"{line.text}"' for line in lines[:3]) + (" and more" if lines[3:] else "")


def _spans(words: Sequence[Word], longest: int) -> Iterator[Sequence[Word]]:
    """Runs of words, across lines too, since a line may be broken elsewhere or read in pieces."""
    for start in range(len(words)):
        for end in range(start + 1, len(words) + 1):
            yield words[start:end]
            if len(_key(words[start:end])) >= longest:
                break


def _is_shown(line: Line, words: Sequence[Word], known: Sequence[Word]) -> bool:
    """Whatever the spaces and the order of lines."""
    if {word.key for word in line.words} <= {word.key for word in words}:
        return True
    neighbours = {"", *map(_key, _spans(known, 64))}  # the reader may have run two lines together
    parts = (_key(span).partition(line.key) for span in _spans(words, len(line.key) + 16))
    return any(found and {before, after} <= neighbours for before, found, after in parts)


def _is_elsewhere(word: Word, line: Line, reference: Reading) -> bool:
    """A word of some other line of the reference is no misspelling of this one."""
    others = (other for other in reference.lines if other is not line)
    return word.key not in line.key and any(word.key in other.key for other in others)


def _in_one_row(words: Sequence[Word]) -> bool:
    first = words[0].line
    return all(abs(((word.line.centre - first.centre) / first.axis).imag) < 0.5 for word in words)


def _misspelt(line: Line, reference: Reading, image: Reading) -> _Difference | None:
    """The closest run of words, if it differs in letters that were plainly read on both sides."""
    words = [word for other in image.lines for word in other.words if not _is_elsewhere(word, line, reference)]
    spans = filter(_in_one_row, _spans(words, len(line.key) + 2))
    matchers = [(SequenceMatcher(None, line.key, _key(span), False), span) for span in spans]
    if not matchers:
        return None
    matcher, seen = max(matchers, key=lambda pair: (pair[0].ratio(), -abs(len(_key(pair[1])) - len(line.key))))
    if matcher.ratio() < MISSPELT_ABOVE or any(abs(word.line.axis) < PLAIN_HEIGHT for word in [*seen, *line.words]):
        return None
    if _is_part(seen, line.words) or _is_part(line.words, seen):
        return None
    changes = [(slice(a, b), slice(c, d)) for tag, a, b, c, d in matcher.get_opcodes() if tag != "equal"]
    weight = max((_weigh(line.words, was, seen, now) for was, now in changes), default=0)
    return _Difference(line, seen, weight == 2) if weight else None


def _is_part(words: Sequence[Word], whole: Sequence[Word]) -> bool:
    """What is left of a text when some is out of sight. The letter at the cut may be misread."""
    key, full = _key(words), _key(whole)
    cut = len(key) < len(full) - 1 and (key[1:] in full or key[:-1] in full)
    return cut or (len(key) < len(full) and all(word.key in full for word in words))


def _weigh(expected: Sequence[Word], was: slice, seen: Sequence[Word], now: slice) -> int:
    """How far one change is to be believed: 0 for not at all, 1 for probably and 2 for surely."""
    old, new = _key(expected)[was], _key(seen)[now]
    shorter, place, length = (seen, now, len(new)) if len(new) < len(old) else (expected, was, len(old))
    if len(old) != len(new) and length <= 1 and _at_break(shorter, place):
        return 0  # the word may go on out of sight, and its last visible letter may be cut
    if len({word.line for word in seen}) > 1 and _at_break(seen, now):
        return 0  # something splits the line here
    if not new and [place in word.line.gaps for word in seen for _, place in word.letters][now.start]:
        return 0  # the letter's room is there, so a finger or a glint may cover it
    read, trust = fmean(_trust(seen)), min(_around(seen, now))
    if min(read, *_around(expected, was)) < READABLE:
        return 0
    certain = min(read, trust, *_around(expected, was)) >= CERTAIN
    if old.translate(_LOOK_ALIKE) == new.translate(_LOOK_ALIKE):
        return int(certain)
    if len(new) == 1 and (was.start == 0 or was.stop == len(_key(expected))):
        return int(trust >= READABLE)  # the line may curve away here, and half of an O is a plain C
    return 2 if certain else int(trust >= GARBLED)


def _at_break(words: Sequence[Word], place: slice) -> bool:
    return any(place.start <= edge <= place.stop for edge in accumulate((len(word.key) for word in words), initial=0))


def _around(words: Sequence[Word], place: slice) -> list[float]:
    """The confidences of the letters in a place, or of those beside it if it is empty."""
    return _trust(words)[place] or _trust(words)[max(place.start - 1, 0) : place.stop + 1]


def _replaced(line: Line, reference: Reading, image: Reading) -> _Difference | None:
    """Other words in the line's place. That is sure only beside a line that matches, or it may be another side."""
    twins = [(a, b) for a, b in product(reference.lines, image.lines) if a.readable and a.key == b.key]
    if twins:
        anchors = min(twins, key=lambda pair: abs(pair[0].centre - line.centre))
        (origin, unit), (image_origin, image_unit) = ((each.centre, each.axis) for each in anchors)
    else:
        (origin, unit), (image_origin, image_unit) = (
            (complex(*each.size) / 2, complex(math.hypot(*each.size))) for each in (reference, image)
        )
    centre, axis = image_origin + (line.centre - origin) * image_unit / unit, line.axis * image_unit / unit
    slack = 0.7 + 0.15 * abs((line.centre - origin) / line.axis)  # a guess from further away is rougher
    for other in image.lines:
        offset = (other.centre - centre) / axis  # along and across the line, in line heights
        in_place = abs(offset.real) < 3 and abs(offset.imag) < slack and 0.6 < abs(other.axis / axis) < 1.6
        plain = other.readable and abs(other.axis) >= PLAIN_HEIGHT
        if in_place and plain and not any(_resembles(other, each) for each in reference.lines):
            trust = min(fmean(_trust(other.words)), fmean(_trust(line.words)))
            return _Difference(line, other.words, bool(twins) and trust >= CERTAIN)
    return None


def _resembles(line: Line, other: Line) -> bool:
    """One is the other, or a part of it, give or take a few letters."""
    matcher = SequenceMatcher(None, line.key, other.key, False)
    part = matcher.find_longest_match().size >= max(2, MISSPELT_ABOVE * min(len(line.key), len(other.key)))
    return part or matcher.ratio() >= 0.7
