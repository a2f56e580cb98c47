"""Where a model's files come from: one revision on the hub, or a folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from transformers import PreTrainedConfig, PreTrainedModel

from hfystore.errors import HfyError, ModelError, first_line


class Source:
    """Weights come from safetensors only, and a model's own code runs only if it is trusted."""

    def __init__(self, name: str, revision: str | None = None, trust: bool = False) -> None:
        local = Path(os.path.expanduser(name))  # noqa: PTH111  Path's raises for an unknown user
        self._is_local = local.is_dir()
        self.name = str(local.resolve()) if self._is_local else name
        if revision is None and not self._is_local:
            with self.loading():
                revision = Path(hf_hub_download(name, "config.json")).parent.name
        self.revision = revision
        self.options = {"revision": revision, "trust_remote_code": trust is True}

    def file(self, name: str) -> Path:
        if self._is_local:
            return Path(self.name, name)
        return Path(hf_hub_download(self.name, name, revision=self.revision))

    def settings(self, name: str) -> Any:
        """A JSON file's content, or None if the model has no such file."""
        try:
            return json.loads(self.file(name).read_bytes())
        except (FileNotFoundError, EntryNotFoundError):
            return None

    def weights(
        self, kind: Any, config: PreTrainedConfig, dtype: torch.dtype | str
    ) -> PreTrainedModel:
        """`kind` is one of transformers' Auto classes."""
        with self.loading():
            model, report = kind.from_pretrained(
                self.name,
                config=config,
                dtype=dtype,
                use_safetensors=True,
                output_loading_info=True,
                **self.options,
            )
        # transformers would fill them at random. Nothing here reads a bare encoder's pooler.
        if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
            raise ModelError(f"model {self.name} lacks the weight {min(missing)}")
        return model.requires_grad_(False)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Silence the report of the layers that were left out, and name the model in errors."""
        log = transformers.logging
        level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
        log.set_verbosity_error()
        hook = log.set_tqdm_hook(_quiet_bar) if bars else None
        try:
            yield
        except HfyError:
            raise
        except Exception as error:  # the hub, safetensors and tokenizers share no base class
            raise ModelError(f"cannot load model {self.name!r}: {first_line(error)}") from error
        finally:
            log.set_verbosity(level)
            if bars:
                log.set_tqdm_hook(hook)


def _quiet_bar(factory, args, kwargs):  # type: ignore[no-untyped-def]
    return factory(*args, **{**kwargs, "disable": True})
