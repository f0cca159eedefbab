"""The contents of a model file. docs/serving.md specifies the format."""

import os
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.serialization import deserialize_lbsn, serialize_lbsn
from lbsn_pyg.io.tensor_file import add_prefix, read_tensor_file, strip_prefix, write_tensor_file
from lbsn_pyg.recommenders.migration import migrate_model

FORMAT_VERSION = 3


@dataclass(frozen=True)
class ModelFile:
    """A model's name, options, data and learned state."""

    model: str
    options: dict[str, Any]
    lbsn: LBSN
    state: dict[str, Tensor]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the file atomically, in the current format version."""
        tensors, data_info = serialize_lbsn(self.lbsn)
        info = {"model": self.model, "options": self.options, "data": data_info}
        tensors = add_prefix("data", tensors) | add_prefix("state", self.state)
        write_tensor_file(
            path, "model", FORMAT_VERSION, tensors, info | {"version": FORMAT_VERSION}
        )

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file of the current or an earlier format version."""
        tensors, info = read_tensor_file(path, "model", FORMAT_VERSION)
        data, state = strip_prefix("data", tensors), strip_prefix("state", tensors)
        if info.get("version") != FORMAT_VERSION:
            return cls(info["model"], *migrate_model(info, data, state))
        return cls(info["model"], info["options"], deserialize_lbsn(data, info["data"]), state)
