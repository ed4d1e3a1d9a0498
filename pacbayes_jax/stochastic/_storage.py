"""Files of arrays, in the safetensors format, with a checked header of our own."""

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

from pacbayes_jax.stochastic._trees import digest

PathLike: TypeAlias = str | os.PathLike[str]

VERSION = 1
_KEY = "pacbayes_jax"


class FileError(ValueError):
    """A file is truncated, of another kind, or from a newer release."""


class VerificationError(ValueError):
    """A file was altered, or a certificate does not follow from its evidence."""


def write_atomically(path: PathLike, content: bytes) -> None:
    """Replaces ``path`` in one step, so that a failure leaves what was there."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def seal(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    """Wraps JSON content with its kind, its format version and a checksum."""
    return {"format": kind, "version": VERSION, **content, "sha256": _checksum(content)}


def unseal(path: PathLike, kind: str, text: str | bytes) -> dict[str, Any]:
    """The content of JSON text that `seal` made."""
    try:
        content = {**json.loads(text)}
        found, version = content.pop("format"), content.pop("version")
        intact = content.pop("sha256", None) == _checksum(content)
    except RecursionError:
        raise FileError(f"{path} is nested too deeply to be a {kind}.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise FileError(f"{path} is truncated, or is not a {kind}: {error}.") from None
    if found != kind:
        raise FileError(f"{path} holds a {found!r:.60}, not a {kind}.")
    if version != VERSION:
        raise FileError(
            f"{path} has format version {version!r:.20}, and this release reads version {VERSION}. "
            "If it is from a newer release, upgrade pacbayes-jax."
        )
    if not intact:
        raise VerificationError(f"{path} was altered or damaged: its checksum does not match.")
    return content


def _checksum(content: Any) -> str:
    """Ignores layout and how numbers are spelled, which other JSON tools may change."""
    text = json.dumps(json.loads(json.dumps(content), parse_int=float), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def write_arrays(path: PathLike, kind: str, arrays: list[Any], header: dict[str, Any]) -> None:
    # In C order: safetensors writes an array's buffer as it lies.
    arrays = [np.asarray(array, order="C") for array in arrays]
    metadata = {_KEY: json.dumps(seal(kind, {**header, "arrays": digest(arrays)}))}
    write_atomically(
        path, safetensors.numpy.save({str(i): a for i, a in enumerate(arrays)}, metadata)
    )


def read_arrays(path: PathLike, kind: str) -> tuple[list[np.ndarray], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = unseal(path, kind, (file.metadata() or {}).get(_KEY, "{}"))
            arrays = [file.get_tensor(str(index)) for index in range(len(file.keys()))]
    except safetensors.SafetensorError as error:
        raise FileError(f"{path} is truncated, or is not a {kind}: {error}.") from None
    if digest(arrays) != header["arrays"]:
        raise VerificationError(
            f"{path} was altered or damaged: its arrays do not match their digest."
        )
    return arrays, header
