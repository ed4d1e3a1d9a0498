"""MNIST and Fashion-MNIST, for the examples and benchmarks."""

import gzip
import math
import os
import struct
import zlib
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

Images: TypeAlias = tuple[np.ndarray, np.ndarray]

_MOST_BYTES = 2**31
_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
# Each data set's address, and the published checksums of its gzipped files in the order above.
_SOURCES = {
    "mnist": (
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        (
            "sha256:440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "sha256:3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "sha256:8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "sha256:f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "fashion-mnist": (
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        (
            "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "md5:25c81989df183df01b3e8a0aad5dffbe",
            "md5:bef4ecab320f06d8554ea6380940ec79",
            "md5:bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
}


def load(
    name: Literal["mnist", "fashion-mnist"], folder: str | os.PathLike[str] | None = None
) -> tuple[Images, Images]:
    """The training and test sets, each as (images, labels).

    Images are float32 in [0, 1], of shape (28, 28, 1). They are divided by 255 and no more, since
    a mean or deviation taken from the data would be a part of the prior that had seen it.

    Args:
        name: MNIST (LeCun, Cortes and Burges) or Fashion-MNIST (Xiao, Rasul and Vollgraf).
        folder: where the four IDX files are, gzipped or not. Without it they are downloaded to the
            user's cache and checked, which needs the ``examples`` extra.
    """
    if name not in _SOURCES:
        raise ValueError(f"name must be one of {list(_SOURCES)}, not {name!r}.")
    paths = _download(name) if folder is None else [_find(Path(folder), file) for file in _FILES]
    arrays = [read_idx(path) for path in paths]
    train, test = (
        (images[..., None] / np.float32(255), labels.astype(np.int32))
        for images, labels in (arrays[:2], arrays[2:])
    )
    return train, test


def _download(name: str) -> list[Path]:
    import pooch

    address, hashes = _SOURCES[name]
    cache = pooch.os_cache("pacbayes-jax") / name
    return [
        Path(pooch.retrieve(f"{address}{file}.gz", known, f"{file}.gz", cache))
        for file, known in zip(_FILES, hashes, strict=True)
    ]


def _find(folder: Path, file: str) -> Path:
    # Some archives unpack "train-images-idx3-ubyte" as "train-images.idx3-ubyte".
    for name in (f"{file}.gz", file, file.replace("-idx", ".idx")):
        if (path := folder.expanduser() / name).is_file():
            return path
    raise FileNotFoundError(f"{folder} holds neither {file} nor {file}.gz.")


def read_idx(path: Path) -> np.ndarray:
    """An IDX file of unsigned bytes, of up to 2 GiB. It is gunzipped if its name ends in .gz."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            magic, rank = struct.unpack(">3sB", file.read(4))
            if magic != b"\0\0\x08":
                raise ValueError("it does not start as one")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            if math.prod(shape) > _MOST_BYTES:
                raise ValueError(f"its shape {shape} is over the limit of 2 GiB")
            return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)
    except (ValueError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is not a whole IDX file of bytes: {error}.") from error
