"""The pretrained language models that the labs run, fetched once and then read from disk."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from tqdm import tqdm

from warplab.errors import ModelUnavailable

FOLDER_VARIABLE = "WARPLAB_MODELS"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


@dataclass(frozen=True)
class HubModel:
    hub_id: str
    megabytes: int


MODELS = {
    "distilgpt2": HubModel("distilbert/distilgpt2", 355),
    "gpt2": HubModel("openai-community/gpt2", 550),
}


def language_model(name: str, folder: str | os.PathLike[str] | None = None) -> tuple[Any, Any]:
    """Return a fresh `(model, tokenizer)` from transformers: float32, in eval mode, on the CPU.

    `name` is "distilgpt2" or "gpt2". Its files are kept under `folder`, which defaults to
    $WARPLAB_MODELS, or else to Hugging Face's cache. The network is used only if a file is missing.
    """
    if name not in MODELS:
        raise ValueError(f"There is no language model {name!r}. Choose from {', '.join(MODELS)}.")
    _import_bars_quietly()
    for library in ("transformers", "torch"):
        try:
            import_module(library)
        except ImportError as error:
            advice = f"{name} needs the {library} package. Run: pip install {library}"
            raise ModelUnavailable(advice) from error
    return _load(name, fetch_model(name, folder))


def fetch_model(name: str, folder: str | os.PathLike[str] | None = None) -> Path:
    """The folder of its files, which are downloaded if need be."""
    chosen = _chosen(name, folder)
    return _stored(name, chosen) or _download(name, chosen)


def stored_model(name: str) -> Path | None:
    return _stored(name, _chosen(name, None))


def _chosen(name: str, folder: str | os.PathLike[str] | None) -> Path | None:
    folder = folder or os.environ.get(FOLDER_VARIABLE)
    return Path(folder).expanduser() / name if folder else None


def _import_bars_quietly() -> None:
    """Hugging Face's libraries import this, which warns in a notebook that has no widgets."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="IProgress not found")
        import_module("tqdm.auto")


class _Bar(tqdm):
    """Only for the weights, and not on stderr, which a notebook shows in red."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        from huggingface_hub.utils import are_progress_bars_disabled

        is_hidden = (options.get("total") or 0) < 10**7 or are_progress_bars_disabled()
        options |= {"file": sys.stdout, "desc": "Downloading the model", "disable": is_hidden}
        super().__init__(*arguments, **options | {"mininterval": 1})


def _stored(name: str, chosen: Path | None) -> Path | None:
    """The folder that already holds all of the model's files."""
    _import_bars_quietly()
    from huggingface_hub import try_to_load_from_cache

    if chosen is None:
        cached = try_to_load_from_cache(MODELS[name].hub_id, FILES[0])
        if not isinstance(cached, str):
            return None
        chosen = Path(cached).parent
    return chosen if all((chosen / file).is_file() for file in FILES) else None


def _download(name: str, chosen: Path | None) -> Path:
    import huggingface_hub as hub

    model = MODELS[name]
    try:
        # One request with no retries: a download would try again and again before giving up.
        hub.get_hf_file_metadata(hub.hf_hub_url(model.hub_id, FILES[0]))
        # The hub's own bar hides itself outside a terminal, and so in many notebooks.
        paths = [
            hub.hf_hub_download(model.hub_id, file, local_dir=chosen, tqdm_class=_Bar)
            for file in FILES
        ]
    except Exception as error:  # The hub's versions raise the errors of different HTTP libraries.
        raise ModelUnavailable(
            f"{name} is not on this machine, and downloading it failed ({_first_line(error)}).\n"
            f"It needs about {model.megabytes} MB, once. Connect to the internet and run this "
            f"again. Or copy {', '.join(FILES)} from https://huggingface.co/{model.hub_id} into "
            + (
                f"{chosen}."
                if chosen
                else f"a folder called {name}, and set {FOLDER_VARIABLE} to the folder above it."
            )
        ) from error
    return Path(paths[0]).parent


def _load(name: str, files: Path) -> tuple[Any, Any]:
    import torch
    from transformers import GPT2LMHeadModel, GPT2Tokenizer

    try:
        with _quietly():
            model, report = GPT2LMHeadModel.from_pretrained(
                files, dtype=torch.float32, local_files_only=True, output_loading_info=True
            )
            tokenizer = GPT2Tokenizer.from_pretrained(files, local_files_only=True)
    except Exception as error:  # A damaged file fails in safetensors, tokenizers or json.
        raise _damaged(name, files, _first_line(error)) from error
    if report["missing_keys"]:
        # transformers would fill these with random numbers.
        raise _damaged(name, files, f"{len(report['missing_keys'])} weights are missing")
    return model.eval(), tokenizer


def _damaged(name: str, files: Path, cause: str) -> ModelUnavailable:
    # In Hugging Face's cache, a snapshot holds only links to the files beside it.
    owner = files.parents[1] if files.parent.name == "snapshots" else files
    return ModelUnavailable(
        f"The files of {name} cannot be used ({cause}). Delete {owner} and run this again, "
        f"to download about {MODELS[name].megabytes} MB afresh."
    )


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the bar and the notes that transformers prints for every load from disk."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
