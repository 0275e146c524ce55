"""Takes a ClassAd expression apart, to find the part that fails."""

import re
from collections.abc import Iterator
from typing import Any

import classad2

MAX_CLAUSES = 50
_MAX_DEPTH = 20
_LONGEST = 300
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|&&|\|\||=\?=|[][(){}?]""")


def clauses(expression: Any) -> list[Any]:
    """The parts that are joined by `&&`, and so must all be true."""
    return [classad2.ExprTree(text) for text in list(_split(repr(expression), _MAX_DEPTH))[:MAX_CLAUSES]]


def _split(text: str, levels: int) -> Iterator[str]:
    text, depth, cuts, groups = text.strip(), 0, [], []
    for token in _TOKEN.finditer(text):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
            groups += [token.end()] if depth == 0 else []
        elif depth == 0 and token[0] in ("||", "?"):  # these bind more loosely
            yield text
            return
        elif depth == 0 and token[0] == "&&":
            cuts.append(token.span())
    if levels and cuts:
        for (_, start), (end, _) in zip([(0, 0), *cuts], [*cuts, (len(text), 0)], strict=True):
            yield from _split(text[start:end], levels - 1)
    elif levels and text.startswith("(") and groups == [len(text)]:
        yield from _split(text[1:-1], levels - 1)
    else:
        yield text


def holds(clause: Any, scope: Any, target: Any) -> bool:
    value = clause.eval(scope, target)
    return type(value) in (bool, int, float) and bool(value)


def names(clause: Any) -> list[str]:
    """The attributes that it mentions, without MY or TARGET."""
    found = (name.rpartition(".")[2] for name in classad2.ClassAd().externalRefs(clause))
    return list(dict.fromkeys(found))


def shown(value: Any) -> str:
    """An expression or a value, as ClassAds write it."""
    if isinstance(value, classad2.Value) or value is None:
        return "undefined"
    text = repr(value) if isinstance(value, classad2.ExprTree) else _literal(value)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


def _literal(value: Any) -> str:
    return classad2.quote(value) if isinstance(value, str) else str(value).lower()


def value_of(ad: Any, name: str) -> Any:
    try:
        value = ad.eval(name)
    except (KeyError, UnicodeDecodeError, classad2.ClassAdException):
        return None
    return None if isinstance(value, classad2.Value) else value
