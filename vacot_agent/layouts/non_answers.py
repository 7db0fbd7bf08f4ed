"""The many ways in which a model says that a field of its plan is empty. None of them may become a check."""

import re
from typing import Literal

PlanField = Literal["subject", "changed", "lettering"]

_ABSENT = (
    "no|none|nothing|not|never|without|null|nil|n/?a|nan|empty|blank|unknown|unspecified|undefined|unclear|absent"
    "|unchanged|unaltered|unmodified|untouched|same|false|irrelevant|inapplicable|illegible|unreadable"
    "|无|没有|なし|없음|нет|keine?|nichts|aucune?|rien|ningun[oa]|nada|nenhuma?|nessun[oa]"
)
# These say "no change". As lettering they may be real: "The Original".
_KEPT = "keeps?|kept|stays?|remains?|preserved?|retain(?:ed)?|maintain(?:ed)?|identical|original|intact|as[- ]is"
_TOPIC = (
    "logos?|letterings?|letters|texts?|writings?|words|brand(?:ing|s)?|markings?|inscriptions?|labels?"
    "|changes?|changed|modifications?|alterations?|edits?|differences?|subjects?"
)
_SEEN = (
    "visible|legible|readable|discernible|noticeable|apparent|obvious|clear|distinct|specific|particular|significant"
    "|present|shown|seen|found|detected|applicable|available|specified|mentioned|requested|required|needed|necessary"
    "|provided|stated|relevant|any|such|real(?:ly)?|explicit(?:ly)?"
)
_GLUE = (
    "a|an|the|it|its|this|that|there|is|are|was|be|has|have|do|does|should|must|can|i|see|to|of|on|in|as|at|or|and|if"
    "|all|about|from|by|here|exactly|just|looks?|appearance|image|picture|photo|reference|request|prompt|string|before"
    "|anything|everything|apply|asks?|asked|leave|left"
)
# "The dog has no visible logo on its collar": a denial of the field's own topic, whatever surrounds it.
_DENIAL = re.compile(
    rf"(?:.*\b(?:is|are|has|have|shows?|bears?|does|do|can) |i see )?(?:no|not|without)"
    rf"(?: (?:{_SEEN}|{_GLUE}|contain|show|include))* (?:{_TOPIC})"
    rf"(?: (?:{_TOPIC}|{_SEEN}|{_GLUE}|for)\b.*)?"
)


def says_nothing(text: str, field: PlanField) -> bool:
    """Lettering such as "NO PARKING" or "Not for sale" has a word of its own, so it says something."""
    text = re.sub(r"n['\u2019]t\b|(?<=can)not\b", " not", text.lower().replace("n.a.", "n/a"))
    clauses = [words for part in re.split(r"[,;:(\u2013\u2014]|\s-\s|\.\s", text) if (words := _words(part))]
    if not clauses or " ".join(clauses) in ("true", "yes", field):
        return True
    # "None, it is plain" is settled by its first clause, and "No, thanks" is not.
    return _is_empty(" ".join(clauses) if clauses[0] == "no" else clauses[0], field)


def _words(text: str) -> str:
    return " ".join(re.findall(r"\bn/a\b|[^\W_]+", text))


def _is_empty(clause: str, field: PlanField) -> bool:
    markers = f"{_ABSENT}|{_KEPT}" if field == "changed" else _ABSENT
    rest = re.sub(rf"\b(?:{markers}|{_KEPT}|{_TOPIC}|{_SEEN}|{_GLUE})\b", "", clause)
    if re.search(rf"\b(?:{markers})\b", clause) and not rest.strip():
        return True
    unchanged = r"\b(?:is|are|stays?|remains?) (?:exactly )?(?:unchanged|the same|as is)$"
    return bool(_DENIAL.fullmatch(clause) or (field == "changed" and re.search(unchanged, clause)))
