"""Takes passwords and signed queries out of URLs, so that they can be shown."""

import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_SECRET_NAME = re.compile("key|secret|token|pass|credential|sig|auth|cookie", re.IGNORECASE)
# fsspec chains URLs, as in `zip://runs::https://host/all.zip`.
_CHAIN = re.compile(r"(::(?=[A-Za-z][\w+.-]*(?:://|::)))")
_LINK = re.compile(
    r"""(?P<scheme>[A-Za-z][\w+.-]*)://
    (?: (?P<user>[^/:?\[]*)
        # People paste passwords with a slash in them. Digits before a slash are a port.
        (?: :(?P<password>[^/]*|(?!\d*/).*?) )? @ )?
    (?P<place>[^?]*) (?:\?(?P<query>[^#]*))? (?P<label>.*)""",
    re.VERBOSE | re.DOTALL,
)
_URL_IN_TEXT = re.compile(r"(?<![\w+.-])[A-Za-z][\w+.-]*://[^\s\"<>]*[^\s\"<>.,:;')\]]")
_WITHOUT_LOGIN = ("file", "git", "github")  # In these, `a:b@c` is part of the place.
_SHORTEST_SECRET = 4  # Hiding less would garble a message.


def split_secrets(url: str) -> tuple[str, list[str]]:
    """The URL as it may be shown, and what was taken out of it."""
    links = [_split_link(link) for link in _CHAIN.split(url)]
    return "".join(shown for shown, _ in links), [one for _, hidden in links for one in hidden]


def _split_link(link: str) -> tuple[str, list[str]]:
    match = _LINK.fullmatch(link)
    if match is None or match["scheme"] in _WITHOUT_LOGIN:
        return link, []
    scheme, user, password, place, query, label = match.groups()
    is_web = scheme.lower() in ("http", "https")
    shown, hidden = f"{scheme}://", [password]
    if user and not is_web:
        shown += f"{user}@"
    elif password is None:  # A web server takes a token in the place of the name.
        hidden.append(user)
    shown += place
    # Outside the web, a question mark is usually part of a name or a pattern.
    if query is not None and (is_web or _SECRET_NAME.search(query.rpartition("=")[0])):
        hidden.append(query)
    elif query is not None:
        shown += f"?{query}"
    return shown + label, [one for one in hidden if one]


def secret_options(options: Mapping[str, Any]) -> Iterator[str]:
    """The values, at any depth of `storage_options`, whose names say that they are secret."""
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from secret_options(value)
        elif isinstance(value, str) and _SECRET_NAME.search(str(name)):
            yield value.strip()


def without_secrets(text: str, known: Sequence[str] = ()) -> str:
    """`text` without the secrets of the URLs in it, and with stars for the `known` ones."""
    if "://" in text:
        text = _URL_IN_TEXT.sub(lambda url: split_secrets(url[0])[0], text)
    for secret in known:
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def printable_cause(error: BaseException, known: Sequence[str] = ()) -> BaseException | None:
    """Another library's error, to raise from. None if printing it would show a secret."""
    text = "".join(traceback.format_exception(type(error), error, None, limit=0))
    return error if without_secrets(text, known) == text else None
