"""A checksummed safetensors file with a JSON payload. Reading it executes no code."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.atomic import is_stream, write_atomically

# The JSON is a tensor of bytes, because safetensors caps the size of its header.
_JSON_KEY = "json"

_CHECKSUMS: dict[str, Any] = {"xxh128": xxhash.xxh3_128, "sha256": hashlib.sha256}
"""By header key. Files are written with the first; format version 1 has the second."""


def write_tensor_file(
    path: str | os.PathLike[str], kind: str, version: int, tensors: dict[str, Tensor], info: Any
) -> None:
    """Atomically write `tensors` and the JSON value `info`, labelled with `kind` and `version`."""
    text = torch.frombuffer(bytearray(json.dumps(info).encode()), dtype=torch.uint8)
    # Copy them, because safetensors refuses tensors that share memory.
    stored = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in {**tensors, _JSON_KEY: text}.items()
    }
    header = {"format": f"lbsn-pyg {kind}", "version": str(version)}
    header["xxh128"] = _compute_checksum(stored, "xxh128")
    if is_stream(path):  # safetensors would replace it.
        raise InputError(
            f"{path} is not a regular file, which a {kind} needs. Choose another path."
        )
    with write_atomically(path) as temporary_path:
        try:
            save_file(stored, temporary_path, header)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error


def read_tensor_file(
    path: str | os.PathLike[str], kind: str, version: int
) -> tuple[dict[str, Tensor], Any]:
    """Return the tensors and the JSON value of a file of `kind`, in a format up to `version`."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no {kind} file at {path}.")
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if header.get("format") != f"lbsn-pyg {kind}" or not header["version"].isdigit():
                raise InputError(f"{path} holds tensors, but is not an lbsn-pyg {kind} file.")
            if int(header["version"]) > version:
                raise InputError(
                    f"{path} has format version {header['version']}, which is newer than "
                    f"this lbsn-pyg reads ({version}). Upgrade lbsn-pyg."
                )
            # Cloned, so that nothing stays mapped to a file that may be overwritten.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError) as error:
        raise InputError(
            f"{path} is truncated, or is not an lbsn-pyg {kind} file ({error})."
        ) from None
    checksum = "sha256" if "sha256" in header else "xxh128"
    if _compute_checksum(tensors, checksum) != header.get(checksum):
        raise InputError(f"{path} is damaged: its checksum does not match. Copy or write it again.")
    info = json.loads(tensors.pop(_JSON_KEY).numpy().tobytes())
    return tensors, info


def add_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` with `prefix` and a dot before each name."""
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def strip_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix` and a dot, without that prefix."""
    return {
        name.removeprefix(f"{prefix}."): tensor
        for name, tensor in tensors.items()
        if name.startswith(f"{prefix}.")
    }


def _compute_checksum(tensors: dict[str, Tensor], checksum: str) -> str:
    digest = _CHECKSUMS[checksum]()
    for name in sorted(tensors):
        digest.update(f"{name}{tensors[name].dtype}{tuple(tensors[name].shape)}".encode())
        if tensors[name].numel():
            digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
