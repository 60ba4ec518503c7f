"""The address of an OpenAI-compatible server."""

from urllib.parse import urlsplit


def base_url(url: str) -> str:
    """What routes are appended to. Raises ValueError if it is no such address."""
    try:
        address = urlsplit(url)
        valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(f"expected an address such as http://127.0.0.1:8000/v1, got '{url}'")
    return url.rstrip("/") + ("" if address.path.strip("/") else "/v1")
