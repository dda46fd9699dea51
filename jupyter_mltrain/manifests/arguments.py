"""Reads the flags and variables that a container is given, and finds credentials among them."""

from __future__ import annotations

import contextlib
import itertools
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from ..runtime.masking import MASK, Masker, find_secrets
from .document import Edit, Node
from .kinds import Role

_NAME = r"[A-Za-z][\w.-]*"
_SHELL_WORD = r"""(?:"[^"]*"|'[^']*'|\$\([^()]*\)|[^\s|&;<>()"'\\])"""
_FLAG = re.compile(rf"--(?P<name>{_NAME})(?:=(?P<value>.*))?", re.DOTALL)
_FLAG_IN_A_SCRIPT = re.compile(
    rf"(?<!\S)--(?P<name>{_NAME})"
    rf"(?:=(?P<value>{_SHELL_WORD}*)|[ \t]+(?!--)(?P<next_word>{_SHELL_WORD}+))"
)
_ASSIGNMENT = re.compile(rf"(?<![^\s;&|(])(?P<name>[A-Za-z_]\w*)=(?P<value>{_SHELL_WORD}+)")
_FOLDER = re.compile(r"(?!(true|false|yes|no|\d+)$)[\w./-]+", re.IGNORECASE)
_SCRIPT = re.compile(r"\.(py|sh)$")
# A value that is not itself a secret: a variable, a template, a path or a boolean. Forty
# characters of base64 are not taken for a path, as an AWS key may start with a slash.
_NOT_A_SECRET = re.compile(
    r"\$[({]|(?-i:\$[A-Z_]+$)|\{\{|(?![a-z0-9/+]{40}$)/\w+/|(true|false)$", re.IGNORECASE
)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_LOG_FOLDER_NAME = re.compile(
    r"(log|logs|tb|summary|summaries|event|events)_?(dir|path)|tensorboard"
)
PATH = re.compile(r"(?<![\w./:})-])/[\w./-]*\w")


@dataclass
class Argument:
    """A named value that a container is given, and where in the spec it is written."""

    name: str  # with underscores for dashes
    value: str
    node: Node  # the text that holds the value
    span: tuple[int, int]  # of the value in that text
    is_in_a_script: bool = False

    @classmethod
    def of_node(cls, name: str, node: Node) -> Argument:
        """Return the argument whose value is the node's whole text."""
        return cls(name, node.text, node, (0, len(node.text)))

    def set(self, value: str) -> Edit:
        """Return an edit that replaces the value and keeps the text around it."""
        if self.is_in_a_script:
            value = shlex.quote(value)
        start, end = self.span
        return self.node.set(self.node.text[:start] + value + self.node.text[end:])


def arguments_of(container: Node) -> Iterator[Argument]:
    """Yield a container's flags that have values, and then its plain variables."""
    words = [*container["command"], *container["args"]]
    for word, following in itertools.zip_longest(words, words[1:]):
        flag = _FLAG.fullmatch(word.text)
        if flag is None or " -" in word.text:
            yield from _in_a_script(_FLAG_IN_A_SCRIPT, word)
        elif flag["value"] is not None:
            yield Argument(_as_a_name(flag["name"]), flag["value"], word, flag.span("value"))
        elif following and _can_be_a_value(following, words):
            yield Argument.of_node(_as_a_name(flag["name"]), following)
    for variable in container["env"]:
        if not variable["valueFrom"]:
            yield Argument.of_node(variable["name"].text, variable["value"])


def _in_a_script(pattern: re.Pattern[str], script: Node) -> Iterator[Argument]:
    """Yield the flags or assignments that `pattern` finds in a shell script."""
    for found in pattern.finditer(script.text):
        group = "next_word" if found["value"] is None else "value"
        value = found[group]
        with contextlib.suppress(ValueError):  # what is not one word stays as it is written
            [value] = shlex.split(value)
        is_the_program = group == "next_word" and _SCRIPT.search(value)
        if not is_the_program:
            name = _as_a_name(found["name"])
            yield Argument(name, value, script, found.span(group), is_in_a_script=True)


def _can_be_a_value(word: Node, words: list[Node]) -> bool:
    """Return whether the word after a flag is its value.

    It is not if it is another flag, or the program, as in `torchrun --standalone train.py`.
    """
    program = next((each for each in words if _SCRIPT.search(each.text)), None)
    return not word.text.startswith("--") and word is not program


def _as_a_name(flag: str) -> str:
    return re.sub(r"[.-]", "_", flag)


def code_under(folder: str, role: Role) -> str | None:
    """Return a script or the working folder that an empty volume at `folder` would hide."""
    if not folder:
        return None
    paths = [path for word in role.words for path in PATH.findall(word.text)]
    scripts = [path for path in paths if _SCRIPT.search(path)]
    mounts = [mount["mountPath"].text.rstrip("/") for mount in role.container["volumeMounts"]]
    inner_mounts = [mount for mount in mounts if _is_within(mount, folder)]
    for path in (*scripts, role.container["workingDir"].text):
        if _is_within(path, folder) and not any(_is_within(path, m) for m in inner_mounts):
            return path
    return None


def _is_within(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` or is under it."""
    return f"{path}/".startswith(f"{folder}/")


def log_folder(role: Role) -> Argument | None:
    """Return the argument that seems to tell the code where to write TensorBoard's files."""
    for argument in arguments_of(role.container):
        if _FOLDER.fullmatch(argument.value) and _LOG_FOLDER_NAME.search(argument.name.lower()):
            return argument
    return None


def mention_of(path: str, role: Role) -> str | None:
    """Return how much of `path` the container is given: all of it, or a folder above it."""
    for part in ("command", "args", "env"):
        for node in role.container[part].texts():
            for given in PATH.findall(node.text):
                if _is_within(given, path):
                    return path
                if _is_within(path, given):
                    return str(given)
    return None


def credentials_in(node: Node) -> Iterator[tuple[str, Node]]:
    """Yield each credential at or below a node, with the node that holds it."""
    for name, value, holder in _named_values(node):
        # Without a name, only a value that has the form of a credential counts as one.
        for secret in find_secrets("" if _NOT_A_SECRET.match(value) else name, value):
            yield secret, holder
    for child in node:
        yield from credentials_in(child)


def _named_values(node: Node) -> Iterator[tuple[str, str, Node]]:
    """Yield the name, value and node of a scalar, or of the arguments that a mapping holds."""
    if not isinstance(node.value, dict):
        name = "" if node.key == "secret" else node.key  # such a field only names a Secret
        yield name, node.text, node
        return
    arguments = list(arguments_of(node))
    for word in (*node["command"], *node["args"]):
        arguments += _in_a_script(_ASSIGNMENT, word)
    for argument in arguments:
        yield argument.name, argument.value, argument.node
    if "value" in node.value:
        yield node["name"].text, node["value"].text, node["value"]


def masker_of(*roots: Node) -> Masker:
    """Return a masker for all the credentials in the documents."""
    return Masker(secret for root in roots for secret, _ in credentials_in(root))


def shown(root: Node) -> object:
    """Return a copy of the data with its credentials masked, however short they are."""
    secrets_by_path: dict[object, list[str]] = {}
    for secret, holder in credentials_in(root):
        secrets_by_path.setdefault(holder.path, []).append(secret)
    is_secret = root["kind"].text == "Secret"

    def masked(node: Node) -> object:
        if isinstance(node.value, dict):
            return {child.key: masked(child) for child in node}
        if isinstance(node.value, list):
            return [masked(child) for child in node]
        if is_secret and (node.path[0] in ("data", "stringData") or node.key == _LAST_APPLIED):
            return MASK
        if node.path not in secrets_by_path:
            return node.value
        text = node.text
        for secret in sorted(secrets_by_path[node.path], key=len, reverse=True):
            text = text.replace(secret, MASK)
        return text

    return masker_of(root).data(masked(root))
