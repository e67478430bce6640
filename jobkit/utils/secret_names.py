"""The default rule for which argument, key, header and URL parameter names denote a secret."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These patterns match a name's lower-case words, joined by spaces.
_SECRET = re.compile(
    r"""passw|passphrase|passcode|secret(?!ar)|credential|authori[sz]ation|certificate|cookie
    | token(?!i[sz]) | (?<!s)crypt(?!ocurr|ic) | (?:api|access|auth|license|master|private)key
    | (?:credit|debit)card | cardn(?:o|um) | sessionid | (?:^|db\ |smtp\ |user\ )pass$
    | \b(?:o?auth|bearer|cards?|cvc|cvv|jwt|keys?|[ht]?otps?|pin|pwd?|salt|sig|ssns?)\b
    | (?:amz|goog|hub|stripe|webhook)\ signature""",
    re.VERBOSE,
)
# Any other `*_key` is masked, since `stripe_key` has the same form as `s3_key`.
_ORDINARY_PHRASE = re.compile(
    r"""\b(?:blob|bucket|cache|concurrency|dedupe?|file|foreign|group|i\ n|idempotency|image|issue
    |lock|lookup|message|natural|object|partition|primary|project|public|redis|routing|row|s|shard
    |sort|storage|template|translation|unique|upload)\ keys?\b
    | \b(?:completion|input|max|min|num|output|prompt|total)\ tokens\b""",
    re.VERBOSE,
)
# A last word that describes a secret without containing it, as in `token_count`.
_ATTRIBUTE = re.compile(
    r"""\ (?:at|brand|count|error|expiry|(?<!secret\ )ids?|length|limit|method|names?|policy|prefix
    |provider|required|size|status|ttl|type|version)$""",
    re.VERBOSE,
)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Match whole words where a fragment is ambiguous: `card`, but not `discard`."""
    words = " ".join(_WORD.findall(name)).lower()
    return not _ATTRIBUTE.search(words) and bool(_SECRET.search(_ORDINARY_PHRASE.sub("", words)))
