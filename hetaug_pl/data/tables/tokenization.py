"""Tokenize text features."""

from collections.abc import Callable, Iterable
from unicodedata import normalize

import regex
from sklearn.feature_extraction.text import CountVectorizer

#: Scripts whose words are not delimited by spaces, or in Korean not separated from their particles.
SYLLABIC = r"\p{Han}\p{Hiragana}\p{Katakana}\N{KATAKANA-HIRAGANA PROLONGED SOUND MARK}\p{Hangul}\p{Yi}"
#: Thai, Lao, Khmer, Myanmar and related alphabets, which have no spaces either.
ALPHABETIC = r"\p{Line_Break=Complex_Context}"
WORD_CHARACTER = rf"[[\p{{L}}\p{{N}}_]--[{SYLLABIC}{ALPHABETIC}]]"
TOKEN = regex.compile(
    rf"(?V1)([{SYLLABIC}]+)|([{ALPHABETIC}]+)|({WORD_CHARACTER}(?:{WORD_CHARACTER}|[\p{{M}}\u200c\u200d])*)"
)
#: Text that `\w+` tokenizes incorrectly: those scripts, and letters with combining marks.
COMPLEX_TEXT = regex.compile(rf"[{SYLLABIC}{ALPHABETIC}]|\p{{L}}\p{{M}}")
GRAPHEME = regex.compile(r"\X")
MAX_SYLLABIC_NGRAM, MAX_ALPHABETIC_NGRAM = 2, 3


def tokenize_with_ngrams(text: str) -> list[str]:
    """Tokenize text that may contain combining marks or unsegmented scripts.

    Args:
        text: The text of one cell.

    Returns:
        Lowercase words with their combining marks, and grapheme n-grams of unsegmented scripts.
    """
    tokens = []
    for syllabic_run, alphabetic_run, word in TOKEN.findall(normalize("NFKC", text).lower()):
        if word:
            tokens.append(word)
            continue
        graphemes = GRAPHEME.findall(syllabic_run or alphabetic_run)
        for size in range(1, 1 + (MAX_SYLLABIC_NGRAM if syllabic_run else MAX_ALPHABETIC_NGRAM)):
            tokens += ["".join(graphemes[start : start + size]) for start in range(len(graphemes) - size + 1)]
    return tokens


#: The tokenizers, by the name that a fitted encoder stores. A state without a name uses the key `None`.
TOKENIZERS: dict[str | None, Callable[[str], list[str]]] = {
    None: CountVectorizer(token_pattern=r"(?u)\w+").build_analyzer(),
    "ngrams": tokenize_with_ngrams,
}


def select_tokenizer(texts: Iterable[str]) -> str | None:
    """Select the tokenizer for a column.

    Args:
        texts: The distinct texts of the column.

    Returns:
        A key of `TOKENIZERS`.
    """
    has_complex_script = any(not text.isascii() and COMPLEX_TEXT.search(text.lower()) for text in texts)
    return "ngrams" if has_complex_script else None
