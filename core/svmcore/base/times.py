"""Times as the logs spell them."""

from datetime import UTC, datetime


def time_text(seconds: float) -> str:
    """RFC 3339, in UTC and of one length, so that texts compare as times do."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
