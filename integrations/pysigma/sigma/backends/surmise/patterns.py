"""Turns Sigma's strings into the patterns of LIKE, and into regular expressions."""

from collections.abc import Callable

from sigma.types import SigmaCasedString, SigmaString, SpecialChars

from .cepsl import Comparison, Unsupported, literal

WILDCARD = SpecialChars.WILDCARD_MULTI
# Gives the regular expression for a character, which may have any letter case unless the flag is set.
Spelling = Callable[[str, bool], str]
_METACHARACTERS = "\\.+*?()|[]{}^$#&-~"


def like(subject: str, value: SigmaString, form: str = "{}", guard: str | None = None) -> Comparison:
    """The test that `subject` is the value. `form` is a pattern in which `{}` stands for the value."""
    operator = "LIKE" if isinstance(value, SigmaCasedString) else "ILIKE"
    pattern = value.convert(wildcard_multi="%", wildcard_single="_", add_escaped="\\")
    return Comparison(subject, operator, (literal(form.format(pattern)),), guard)


def rewrite(value: SigmaString, change: Callable[[str], str]) -> SigmaString:
    """Changes the text between the value's wildcards, and keeps whether the value is cased."""
    changed = type(value)()
    changed.s = [change(part) if isinstance(part, str) else part for part in value.s]
    return changed


def core(value: SigmaString) -> list[str | SpecialChars]:
    """The value's parts, without the `*` at either end."""
    if value.contains_placeholder():
        raise Unsupported("a value has a placeholder that no pipeline has filled")
    parts = [part for part in value.s if isinstance(part, str | SpecialChars) and part != ""]
    kept = [index for index, part in enumerate(parts) if part != WILDCARD]
    return parts[kept[0] : kept[-1] + 1] if kept else []


def text_of(value: SigmaString) -> str:
    """The value without its wildcards."""
    return "".join(part for part in core(value) if isinstance(part, str))


def has_inner_wildcard(value: SigmaString) -> bool:
    return any(isinstance(part, SpecialChars) for part in core(value))


def regex_of_core(value: SigmaString, spell: Spelling, any_character: str) -> str:
    is_cased = isinstance(value, SigmaCasedString)
    wildcards = {WILDCARD: any_character + "*", SpecialChars.WILDCARD_SINGLE: any_character}
    return "".join(
        "".join(spell(each, is_cased) for each in part) if isinstance(part, str) else wildcards[part]
        for part in core(value)
    )


def cases(character: str, is_cased: bool) -> list[str]:
    others = [] if is_cased else [character.lower(), character.upper(), character.upper().lower()]
    # A final sigma is the one common letter that no change of case leads to.
    if "σ" in others:
        others.append("ς")
    return sorted({character, *(other for other in others if len(other) == 1)})


def plainly(character: str, is_cased: bool) -> str:
    """A `Spelling` for text without escapes. `(?i)` would count towards Surmise's limit on character classes."""
    forms = cases(character, is_cased)
    return f"[{''.join(forms)}]" if len(forms) > 1 else escape(character)


def escape(character: str) -> str:
    if character < " ":
        return f"\\x{ord(character):02x}"
    return "\\" + character if character in _METACHARACTERS else character
