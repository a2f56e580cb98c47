"""Telling keys and passwords for machines from documents, by a file's name and by its text."""

import json
import re
from pathlib import PurePath

from hfystore.records import Document

REASON = "may hold secrets: name it to ingest it"

_CONFIGURATION = re.compile(
    r"(?i)\.(?:(?:nd)?jsonl?|ya?ml|toml|ini|cfg|conf|properties|env|tfvars|[ct]sv|tab)$"
)
# Names are split into words, so that "secretary.csv" and "tokenizer.json" pass.
_WORD_GAP = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])")
_SECRET_NAME = re.compile(
    r"\b(?:credentials?|creds|secrets|passwords?|passwd|kubeconfig|(?:client|app|api) secret"
    r"|service ?account|(?:api|access|private|secret) ?keys?|(?:access|o?auth|refresh) tokens?)"
    r"\b|^secret\b(?! santa)|^(?:tokens?|auth|keys?)$"
)
_SECRET_TEXT = re.compile(r"(?i)(?:credentials|passwords?|secrets?|token|api.?key)\.txt")
_SECRET_FOLDERS = {"secrets", "secret", "credentials", ".ssh", ".aws", ".gnupg", ".kube", ".docker"}
_KEY = re.compile(  # anywhere
    r"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[nr]|[\w-]+: [^\n]{0,80}\n){0,20}[A-Za-z0-9+/]{24}"
    r"|PuTTY-User-Key-File-\d: |AGE-SECRET-KEY-1[0-9A-Z]{50}"
    r"|\b(?:A[KS]IA(?![0-9A-Z]{9}EXAMPLE)[0-9A-Z]{16}\b|AIza[\w-]{35}"
    r"|(?:gh[pousr]_|github_pat_|glpat-|xox[abpr]-|[sr]k_live_|sk-|hf_|npm_|pypi-|ya29\.)"
    r"(?=[\w-]{0,40}[A-Z])(?=[\w-]{0,40}[a-z])(?=[\w-]{0,40}\d)[\w-]{24})"
)
_SETTING = re.compile(  # in configuration and tables; a person's notes may well hold a password
    r"""(?:passw(?:or)?d|secret|(?:api|access|private|secret)[ _-]?key
        |(?<![a-z])token(?=["':= \t]{1,9}[\w.-]{16}))["']?
        [ \t]*[:=][ \t]*["']?(?P<value>[^\s"',]{6,})["']?[ \t]*(?:[,}\#]|$)
      | ://[^/\s:@]{1,80}:(?P<in_url>[^/\s@]{4,200})@""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_PLACEHOLDER = re.compile(
    r"^[$<{%\[!/~^]|example|change.?(?:me|this)|your|placeholder|xxx|\*\*\*|\.\.\.|redacted"
    r"|^(?:password|secret|string|required|optional|pass|(?-i:[A-Z][^\W\dA-Z]+))$",
    re.IGNORECASE,
)


def is_secret_name(path: PurePath) -> bool:
    """`path` is below the folder that was named.

    >>> [is_secret_name(PurePath(one)) for one in ("serviceAccountKey.json", "secretary.csv")]
    [True, False]
    """
    if not _CONFIGURATION.search(path.name):
        return bool(_SECRET_TEXT.fullmatch(path.name))
    words = " ".join(_WORD_GAP.split(path.stem)).strip().lower()
    is_filed_as_secret = any(folder.lower() in _SECRET_FOLDERS for folder in path.parent.parts)
    return is_filed_as_secret or bool(_SECRET_NAME.search(words))


def holds_secret(document: Document, file_name: str) -> bool:
    texts = document.text, json.dumps(document.metadata)
    if any(map(_KEY.search, texts)):
        return True
    is_record = document.id != document.source  # its text may be prose, but not its fields
    has_settings = _CONFIGURATION.search(file_name) or PurePath(file_name).stem == "secrets"
    settings = texts[is_record:] if has_settings else ()
    values = (one["value"] or one["in_url"] for text in settings for one in _SETTING.finditer(text))
    return not all(map(_PLACEHOLDER.search, values))
