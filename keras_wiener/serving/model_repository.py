"""TF-Serving's model repository: numbered version directories, and the list of models."""

import itertools
import re
import textwrap
from pathlib import Path, PurePosixPath
from typing import Any

import filelock
from google.protobuf import text_format
from tensorflow_serving.config import model_server_config_pb2

from keras_wiener.atomic_write import write_atomically

CONFIG_NAME = "models.config"
_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|\S""")


def publish_version(staged_directory: Path, model_directory: Path) -> Path:
    """Rename `staged_directory` to the next unused version number, and return its new path."""
    versions = [int(child.name) for child in model_directory.iterdir() if child.name.isdecimal()]
    version = max(versions, default=0)
    while True:
        version += 1
        target = model_directory / str(version)
        try:
            return staged_directory.rename(target)
        except OSError:
            # A rename never replaces a non-empty directory, so concurrent exports are safe.
            if not target.exists():
                raise


def read_config(repository: Path) -> tuple[str, Any]:
    """Return the text of `models.config` and the parsed message; both are empty if it is absent."""
    path, config = repository / CONFIG_NAME, model_server_config_pb2.ModelServerConfig()
    try:
        text = path.read_text("utf-8") if path.exists() else ""
        return text, text_format.Parse(text, config)
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not a valid TF-Serving configuration: {error}") from error


def register_model(model_directory: Path, mount: str) -> None:
    """List the model in `models.config`, and remove entries under `mount` that have no directory.

    One missing directory stops the server's version polling for every model. Comments and all other
    entries keep their text.
    """
    repository, name = model_directory.parent, model_directory.name

    def is_stale(entry: Any) -> bool:
        path = PurePosixPath(entry.base_path)
        return path.is_relative_to(mount) and not (repository / path.relative_to(mount)).exists()

    with filelock.FileLock(repository / f".{CONFIG_NAME}.lock"):
        original_text, config = read_config(repository)
        text, entries = original_text, list(config.model_config_list.config)
        for index in reversed(range(len(entries))):
            if is_stale(entries[index]):
                text = _remove_entry(text, index)
                del entries[index]
        if all(entry.name != name for entry in entries):
            text = _insert_entry(text, name, PurePosixPath(mount, name))
        if text != original_text:
            with write_atomically(repository / CONFIG_NAME) as path:
                path.write_text(text, "utf-8")


def _split_tokens(text: str) -> list[re.Match[str]]:
    """Return the tokens of a text-format protocol buffer, without its comments."""
    return [token for token in _TOKEN.finditer(text) if not token[0].startswith("#")]


def _insert_entry(text: str, name: str, base_path: PurePosixPath) -> str:
    if not _split_tokens(text):
        text += "\n" * bool(text) + "model_config_list {\n}\n"
    entry = model_server_config_pb2.ModelConfig(
        name=name, base_path=str(base_path), model_platform="tensorflow"
    )
    fields = textwrap.indent(text_format.MessageToString(entry), "    ")
    offset = next(token.end() for token in _split_tokens(text) if token[0] in ("{", "<"))
    return f"{text[:offset]}\n  config {{\n{fields}  }}{text[offset:]}"


def _remove_entry(text: str, index: int) -> str:
    """Remove one entry, written as `config {...}` or as an element of `config: [{...}, ...]`."""
    tokens = _split_tokens(text)
    words = [token[0] for token in tokens]
    changes = [(word in ("{", "<")) - (word in ("}", ">")) for word in words]
    steps = list(zip(changes, itertools.accumulate(changes), strict=True))
    first = [i for i, step in enumerate(steps) if step == (1, 2)][index]
    last = steps.index((-1, 1), first)
    while words[first - 1] in ("config", ":"):
        first -= 1
    if words[last + 1] in (",", ";"):
        last += 1
    start, end = tokens[first].start(), tokens[last].end()
    before, after = text[:start].rstrip(" \t"), text[end:]
    if before.endswith("\n"):
        before, after = (before, after[1:]) if after.startswith("\n") else (text[:start], after)
    if words[first - 1] == "," and words[last + 1] == "]":
        before = before[: tokens[first - 1].start()] + before[tokens[first - 1].end() :]
    return before + after
