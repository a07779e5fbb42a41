"""From text to token ids, with a tokenizer.json or a BERT vocab.txt."""

import re
from collections.abc import Sequence

from pytest_model_matrix.datasets.keys import TokenizerKeys
from pytest_model_matrix.datasets.lines import read_lines, read_text
from pytest_model_matrix.errors import SetupError, needs_extra

with needs_extra("text", "tokenizers>=1.0"):
    from tokenizers import Encoding, Padding, Tokenizer, Truncation, set_max_threads
    from tokenizers.models import WordPiece
    from tokenizers.normalizers import BertNormalizer
    from tokenizers.pre_tokenizers import BertPreTokenizer
    from tokenizers.processors import TemplateProcessing

_DEFAULT_MAX_LENGTH = 512
_PAD_TOKENS = ("[PAD]", "<pad>")
_SPECIAL_TOKEN = re.compile(r"\[.+\]|<.+>")


class TextEncoder:
    def __init__(self, keys: TokenizerKeys, max_length: int | None = None) -> None:
        set_max_threads(1)  # by default it takes every core, whatever the test was given
        self._path = keys.tokenizer
        try:
            tokenizer = _load(keys)
            self._compiled = tokenizer.compile()
        except (ValueError, OSError) as error:
            raise SetupError(f"{self._path}: cannot be read as a tokenizer: {error}") from None
        self._max_length = max_length
        self._own_truncation = tokenizer.truncation or Truncation(_DEFAULT_MAX_LENGTH)
        pad_ids = (self._compiled.token_to_id(token) for token in _PAD_TOKENS)
        self._own_padding = tokenizer.padding or Padding(pad_id=next(filter(None, pad_ids), 0))

    def encode(self, samples: Sequence[Sequence[str]], fixed_length: int | None) -> list[Encoding]:
        """Padded to the longest sample, or to the only length that the model takes."""
        limit = self._max_length or fixed_length or self._own_truncation.max_length
        truncation = Truncation(limit, direction=self._own_truncation.direction)
        inputs = [texts[0] if len(texts) == 1 else tuple(texts) for texts in samples]
        own = self._own_padding
        padding = Padding(own.direction, own.pad_id, own.pad_type_id, own.pad_token, fixed_length)
        try:
            return self._compiled.encode_batch(inputs, padding=padding, truncation=truncation)
        except ValueError as error:
            raise SetupError(f"{self._path}: cannot encode text in {limit} tokens: {error}") from None

    @property
    def pad_id(self) -> int:
        return self._own_padding.pad_id

    def plain_ids(self, text: str) -> list[int]:
        """All of its tokens, and no special ones."""
        return list(self._compiled.encode(text, add_special_tokens=False, padding=None, truncation=None).ids)

    def special_ids(self) -> tuple[list[int], list[int]]:
        """The tokens that go before a text, and those that go after it."""
        plain, whole = self.plain_ids("a"), list(self._compiled.encode("a", padding=None).ids)
        start = next(at for at in range(len(whole) + 1) if whole[at : at + len(plain)] == plain)
        return whole[:start], whole[start + len(plain) :]


def _load(keys: TokenizerKeys) -> Tokenizer:
    if not keys.tokenizer.lower().endswith(".json"):
        tokens = [line.text.rstrip(" \t\r\n") for line in read_lines(keys.tokenizer)]
        return _bert_tokenizer(tokens, keys.lowercase)
    if keys.lowercase is not None:
        raise ValueError("'lowercase' is for a vocab.txt; a tokenizer.json has its own setting")
    return Tokenizer.from_str(read_text(keys.tokenizer))


def _bert_tokenizer(tokens: list[str], lowercase: bool | None) -> Tokenizer:
    ids = {token: number for number, token in enumerate(tokens)}
    for token in ("[UNK]", "[CLS]", "[SEP]"):
        if token not in ids:
            raise ValueError(f"a WordPiece vocabulary has a line {token}, and this file has none")
    if lowercase is None:
        words = (token for token in tokens if token.isascii() and not _SPECIAL_TOKEN.fullmatch(token))
        lowercase = all(word == word.lower() for word in words)
    tokenizer = Tokenizer(WordPiece(ids, max_input_chars_per_word=100))
    tokenizer.add_special_tokens([it for it in ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]") if it in ids])
    tokenizer.normalizer = BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = BertPreTokenizer()
    first: list[dict[str, object]] = [{"ids": [ids["[CLS]"]]}, {"seq": "A"}, {"ids": [ids["[SEP]"]]}]
    second: list[dict[str, object]] = [{"seq": "B", "type_id": 1}, {"ids": [ids["[SEP]"]], "type_id": 1}]
    tokenizer.post_processor = TemplateProcessing(first, [*first, *second])
    return tokenizer
