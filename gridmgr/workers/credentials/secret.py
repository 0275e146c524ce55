"""What is learnt from one credential file."""

import hashlib

_MAX_SUBJECT = 500


class Secret:
    __slots__ = ("content", "digest", "expires", "holder", "person", "subject")

    def __init__(self, holder: str, subject: str, expires: int, content: bytes, person: str = "") -> None:
        self.holder = holder  # all that decides whom a CE takes the bearer for, and with which rights
        self.subject = subject[:_MAX_SUBJECT]  # the same in short, for people
        self.person = person[:_MAX_SUBJECT]  # a proxy's distinguished name
        self.expires = expires  # 0 for never
        self.content = content  # in the one layout that every library reads
        self.digest = hashlib.sha256(content).hexdigest()


class MalformedError(Exception):
    """Says what is wrong with a file, and never quotes it."""
