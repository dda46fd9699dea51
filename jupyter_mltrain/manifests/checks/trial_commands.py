"""Checks that a trial's command survives the way in which Katib runs it.

Katib joins the words with spaces, appends shell text of its own, and runs the result in a shell.
"""

from __future__ import annotations

import itertools
import re
import shlex

from ...runtime.execution import commands
from ..collector import STDOUT, Collector, is_shell_command
from ..document import Node
from ..kinds import Role
from .context import Context

_PLACEHOLDER = "${trial"
_FILLED_IN = re.compile(r"\$\{trialParameters\.[^}]*\}|\$\(\w+\)")
_QUOTED_OR_CONTINUED = re.compile(r"""\\\n|"[^"]*"|'[^']*'""")


def check(role: Role, collector: Collector, context: Context) -> None:
    """Check the command of the role whose metrics are collected."""
    words = role.words
    texts = [word.text for word in words]
    has_script = is_shell_command(texts) and " ".join(texts[2:])
    if not has_script:
        for previous, word in itertools.pairwise(words):
            _check_quotes(word, previous)
        return
    _check_script_end(words[-1])
    if context.has_katib:
        _check_last_command(words[-1], collector)


def _check_quotes(word: Node, previous: Node) -> None:
    """Report a word that the shell would split, or fail to parse."""
    text = _FILLED_IN.sub("x", word.text)
    if _is_safe_in_shell(text):
        return
    message = f"Katib runs the command in a shell, without quotes around `{word.text:.60}`."
    is_flag_with_value = re.fullmatch(r"-[\w.-]+ +\S+", text)  # which is meant to be split
    if previous.text == "-c" or "(" in text or _split(text) is None:
        edit = word.set(shlex.quote(word.text))
        word.error("command-unquoted", message, "Put quotes of its own around it.", edit)
    elif not is_flag_with_value:
        word.warn("command-unquoted", message, "If it is one word, give it quotes of its own.")


def _check_script_end(script: Node) -> None:
    """Report a script after which Katib's own text would be a syntax error, or would not run."""
    trimmed = script.text.rstrip("; \n")
    if trimmed != script.text.rstrip(" "):
        message = "Katib appends to the script, which must not end in a new line or a `;`."
        script.error("command-unquoted", message, "Remove that, as `|-` does.", script.set(trimmed))
    if re.search(r"(^|[\n;&]\s*)exec [^\n<>]+$", trimmed):
        message = "With `exec`, Katib's collector never learns that the command has ended."
        script.error("command-unquoted", message, "Remove `exec`.")


def _check_last_command(script: Node, collector: Collector) -> None:
    """Report a script that does not end with the training, as Katib redirects only its end."""
    text = script.text.rstrip("; \n")
    code = _QUOTED_OR_CONTINUED.sub(_placeholder_or_nothing, text)
    last_line = code.rpartition("\n")[2]
    last_command = re.split(r"[;\n]|&&|\|\|", code)[-1].strip()
    is_in_brackets = code.startswith("(") and code.endswith(")")
    ends_in_group = is_in_brackets or re.match(r"[)}]|(done|fi|esac)\b", last_command)
    trains_earlier = _PLACEHOLDER in code and _PLACEHOLDER not in last_command
    hint = "Put the script in brackets, with a new line before `)`."
    edit = script.set(f"({text}\n)")
    if re.search(r"(^|\s)#", last_line):
        message = "The script ends in a comment, which swallows what Katib appends."
        script.error("command-unquoted", message, hint, edit)
    elif collector.kind == STDOUT and trains_earlier and not ends_in_group:
        message = f"Katib reads the output of only the last command, which is `{last_command:.60}`."
        script.warn("collector-misses", message, hint, edit)


def _placeholder_or_nothing(quoted: re.Match[str]) -> str:
    """Reduce quoted text to a sign of whether it has a placeholder, so that its `;` is ignored."""
    return _PLACEHOLDER if _PLACEHOLDER in quoted[0] else ""


def _is_safe_in_shell(word: str) -> bool:
    """Return whether a shell reads the word as one word, or as an operator such as `|`."""
    is_plain = word != "" and not re.search(r"""[\s'"()]""", word)
    is_quoted = word.startswith(("'", '"')) and len(_split(word) or ()) == 1
    return is_plain or is_quoted or commands.is_operator(word)


def _split(word: str) -> list[str] | None:
    """Split text as a shell does, or return None if it has a quote that is not closed."""
    try:
        return shlex.split(word)
    except ValueError:
        return None
