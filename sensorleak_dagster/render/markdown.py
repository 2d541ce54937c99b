"""Sentences as Markdown in which users' text stays text."""

import re

_PUNCTUATION = re.compile(r"([\\`*_{}\[\]<>()#+!|~&$:@=-])")


def sentence_parts(sentence: str) -> list[tuple[str, bool]]:
    """Split a sentence into (text, is_quoted) parts, on one line."""
    parts = re.split(r"`([^`]+)`", " ".join(sentence.splitlines()))
    return [(part, position % 2 == 1) for position, part in enumerate(parts) if part]


def markdown(sentence: str) -> str:
    """Quoted parts become code spans; nothing in the rest is live."""
    # Two spans that touch would merge into one fence, which leaves their text live.
    parts = sentence_parts(re.sub("`(?=`)", "` ", sentence))
    return "".join(f"`{text}`" if quoted else _PUNCTUATION.sub(r"\\\1", text) for text, quoted in parts)
