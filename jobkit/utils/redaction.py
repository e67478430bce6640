"""Finds secrets in free text: known values in any usual encoding, and values labelled as secret."""

import codecs
import html
import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from jobkit.utils.secret_names import is_secret_name

MASK = "[FILTERED]"

type Secret = str | bytes
type _Span = tuple[int, int, str]  # Start, end and replacement.

_MIN_LENGTH = 3
_MIN_SUBSTRING_LENGTH = 6  # A shorter secret is masked only where it is a whole word.
_SEGMENT_LENGTH = 128  # A longer secret is matched in segments, so that `_CUT_MARGIN` is constant.
_CUT_MARGIN = 4096  # Characters that are scanned beyond a truncation point.
_MAX_ENCODING_DEPTH = 3

_ESCAPE = re.compile(
    r"""(?P<bytes>(?:%|\\x)(?:[c-fC-F][0-9a-fA-F](?:(?:%|\\x)[89abAB][0-9a-fA-F]){1,3}
                             |[0-9a-fA-F]{2}))
    | (?P<unicode>\\u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}|\\u[0-9a-fA-F]{4}
                  |\\U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|\\[\\'"abfnrtv])
    | (?P<entity>&(?:\#[0-9]{1,7}|\#x[0-9a-fA-F]{1,6}|amp|apos|gt|lt|quot);)
    | \\/""",
    re.VERBOSE,
)
_SEPARATOR = re.compile(r"[=:]|['\"],|Bearer|Basic")  # Every labelled secret has one.
_URL_PASSWORD = re.compile(
    r"://[^\s:/@]{0,256}:(?![0-9]+/)([^\s@]{1,256}(?:@[^\s@/'\"]{0,256}(?=@))*)@"
)
_AUTHORIZATION = re.compile(
    r"(?:\b(?:Bearer|Basic) +(?![A-Za-z][a-z]*[,.;:]?(?:\s|$))"
    r"|(?i:authorization): +(?:[A-Za-z]+ +)?)"
    r"([\w.~+/=-]{6,})"
)
# Matches `name=value`, `name="value"`, `"name": "value"` and `("name", "value")`.
# The value is in a lookahead, since it can contain further assignments.
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([A-Za-z_][\w-]{0,63}+)
    (?=(?:=|\\?['"](?::\ ?|,\ ?(?=b?\\?['"][^'"]{1,256}['"][)\]])))b?\\?(['"])
       ((?:(?!\\?\2[,;)\]}\s]|\2)(?:\\.|[^\\\n])){1,2048}+)
      |=([^\s&;,'"<>()\[\]{}=][^\s&;,'"<>)]{0,2048}+))""",
    re.VERBOSE,
)
_HEADER = re.compile(
    r"(?<![\w-])((?:[A-Z][A-Za-z]{0,31}-){1,4}[A-Za-z]{1,31}|Cookie): (\S[^\r\n]*)"
)


class Redactor:
    """Masks `secrets`, passwords in URLs, and values whose label satisfies `is_secret`."""

    def __init__(
        self, secrets: Iterable[Secret] = (), is_secret: Callable[[str], bool] = is_secret_name
    ) -> None:
        self._is_secret = is_secret
        self._forms = {form for secret in secrets for form in _list_forms(secret)}
        self._lengths_by_prefix: defaultdict[str, set[int]] = defaultdict(set)
        for form in self._forms:
            self._lengths_by_prefix[form[:_MIN_LENGTH]].add(len(form))

    def redact(self, text: str, limit: int) -> str:
        """Mask `text` and truncate its middle to `limit`. The cost does not grow past `limit`."""
        half = limit // 2 - 3
        if len(text) <= limit + 2 * _CUT_MARGIN:
            head = tail = self._redact_range(text, 0, len(text))
            if len(head) <= limit:
                return head
        else:
            head = self._redact_range(text[: half + _CUT_MARGIN], 0, half)
            tail = self._redact_range(text[-half - _CUT_MARGIN :], _CUT_MARGIN, half + _CUT_MARGIN)
        return f"{head[:half]} […] {tail[-half:]}"

    def _redact_range(self, text: str, start: int, stop: int) -> str:
        spans = [*find_labelled_secrets(text, self._is_secret), *self._find_known_secrets(text)]
        parts, position = list[str](), start
        for span_start, span_end, replacement in sorted(spans):
            if span_end > position and span_start < stop:
                if span_start > position or not parts:
                    parts += text[position:span_start], replacement
                position = span_end
        return "".join(parts) + text[position:stop]

    def _find_known_secrets(self, text: str) -> Iterator[_Span]:
        if not self._forms:
            return
        for decoded, offsets in _decode_layers(text):
            for start in range(len(decoded)):
                for length in self._lengths_by_prefix.get(decoded[start : start + _MIN_LENGTH], ()):
                    end = start + length
                    if end > len(decoded) or decoded[start:end] not in self._forms:
                        continue
                    neighbors = decoded[start - 1 : start] + decoded[end : end + 1]
                    if length >= _MIN_SUBSTRING_LENGTH or not any(map(str.isalnum, neighbors)):
                        yield offsets[start], offsets[end], MASK


def find_labelled_secrets(text: str, is_secret: Callable[[str], bool]) -> Iterator[_Span]:
    """Yield the span of each value that the surrounding text identifies as a secret."""
    if not _SEPARATOR.search(text):
        return
    for match in _URL_PASSWORD.finditer(text):
        yield *match.span(1), "***"
    for match in _AUTHORIZATION.finditer(text):
        yield *match.span(1), MASK
    for match in _HEADER.finditer(text):
        if is_secret(match[1]):
            yield *match.span(2), MASK
    for match in _ASSIGNMENT.finditer(text):
        group = 3 if match[3] else 4
        # `password=self.password` and `has_token=True` occur in a traceback's source lines.
        is_code = match[4] and match[4].rpartition(".")[2] in (match[1], "True", "False", "None")
        if is_secret(match[1]) and not is_code:
            yield *match.span(group), MASK


def _list_forms(secret: Secret) -> Iterator[str]:
    """Yield the strings that `secret` becomes in a layer of `_decode_layers`."""
    if len(secret) > 2 * _SEGMENT_LENGTH:
        for start in range(0, len(secret), _SEGMENT_LENGTH - 8):
            end = min(start + _SEGMENT_LENGTH, len(secret))
            yield from _list_forms(secret[end - _SEGMENT_LENGTH : end])
        return
    if isinstance(secret, str):
        text, raw = secret, secret.encode(errors="surrogatepass")
    else:
        text, raw = repr(secret)[2:-1], secret
    forms = [decoded for decoded, _ in _decode_layers(text)]
    if len(raw) >= _MIN_SUBSTRING_LENGTH:
        encodings = [b64encode(raw).decode()]
        # Inside a longer value, such as `user:password`, it has one of three alignments.
        for shift in range(3):
            encoded = b64encode(bytes(shift) + raw).decode()
            encodings.append(encoded[(shift * 4 + 2) // 3 : (shift + len(raw)) * 4 // 3])
        forms += raw.hex(), raw.hex().upper()
        for encoded in encodings:
            forms += encoded.replace("+", " "), encoded.replace("+", "-").replace("/", "_")
    yield from (form for form in forms if len(form.strip()) >= _MIN_LENGTH)


def _decode_layers(text: str) -> Iterator[tuple[str, Sequence[int]]]:
    """Yield `text` and each further decoding of it, with each character's offset in `text`.

    Decoding the text covers encoders that escape different sets of characters. `+` becomes a
    space, as in a form.
    """
    offsets: Sequence[int] = range(len(text) + 1)
    yield text.replace("+", " "), offsets
    for _ in range(_MAX_ENCODING_DEPTH):
        parts, new_offsets, position = list[str](), list[int](), 0
        for match in _ESCAPE.finditer(text):
            decoded = _decode_escape(match)
            parts += text[position : match.start()], decoded
            new_offsets += offsets[position : match.start()]
            new_offsets += [offsets[match.start()]] * len(decoded)
            position = match.end()
        if not parts:
            return
        text, offsets = "".join(parts) + text[position:], [*new_offsets, *offsets[position:]]
        yield text.replace("+", " "), offsets


def _decode_escape(match: re.Match[str]) -> str:
    if match["bytes"]:
        raw = bytes.fromhex(match[0].replace("%", "").replace("\\x", ""))
        try:
            return raw.decode()
        except UnicodeDecodeError:
            return raw.decode("latin-1")
    if match["unicode"]:
        units = codecs.decode(match[0], "unicode_escape").encode("utf-16-le", "surrogatepass")
        return units.decode("utf-16-le", "surrogatepass")  # Joins a surrogate pair.
    return html.unescape(match[0]) if match["entity"] else "/"
