"""A stage of training on disk: what torch saves, after a checksum, since torch verifies none."""

import hashlib
import io
from pathlib import Path
from typing import Any

import torch

from choicefit import files
from choicefit.errors import InputError

_DIGEST_SIZE = hashlib.sha256().digest_size


def save(path: Path, settings: dict[str, Any], state: dict[str, Any]) -> None:
    torch.save(state | {"settings": settings}, buffer := io.BytesIO())
    files.write(path, hashlib.sha256(content := buffer.getvalue()).digest() + content)


def load(path: Path, settings: dict[str, Any]) -> dict[str, Any] | None:
    """The state that was saved with these settings, or None if there is no file."""
    if not path.exists():
        return None
    whole = path.read_bytes()
    digest, content = whole[:_DIGEST_SIZE], whole[_DIGEST_SIZE:]
    problem = "it is damaged, or from an earlier version"
    if hashlib.sha256(content).digest() == digest:
        saved: dict[str, Any] = torch.load(io.BytesIO(content), "cpu", weights_only=True)
        if saved["settings"] == settings:
            return saved
        problem = "it is from another family, recipe or seed"
    raise InputError(f"Cannot go on from {path}: {problem}. Delete it to start again.")
