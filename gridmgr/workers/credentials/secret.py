"""What is learnt from one credential file."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Secret:
    holder: str  # all that decides whom a CE takes the bearer for, and with which rights
    subject: str  # the same in short, for people
    expires: int  # 0 for never
    content: bytes = field(repr=False)  # in the one layout that every library reads


class MalformedError(Exception):
    """Says what is wrong with a file, and never quotes it."""
