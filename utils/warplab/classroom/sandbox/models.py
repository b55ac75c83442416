"""Language models are fetched before any notebook runs, and shared read-only."""

from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from warplab.course.catalogue import COURSE
from warplab.course.language_models import FILES, FOLDER_VARIABLE, MODELS, fetch_model, stored_model
from warplab.errors import ModelUnavailable

MODEL_MISSING = "A language model that the lab uses was not on the grading machine."


def fetch_models(exercises: Iterable[str]) -> list[str]:
    """Those that these exercises' labs use. For each that cannot be had, returns what to do."""
    names = set(exercises)
    labs = [lab for lab in COURSE.labs.values() if lab.models and names & lab.exercises.keys()]
    models = sorted({model for lab in labs for model in lab.models})
    return [complaint for model in models if (complaint := _fetch_once(model))]


@cache
def _fetch_once(name: str) -> str:
    if not find_spec("transformers"):
        return f"{name} needs the transformers package. Run: pip install transformers"
    try:
        fetch_model(name)
    except ModelUnavailable as error:
        return str(error)
    return ""


def share_models(folder: Path) -> tuple[dict[str, str], list[Path]]:
    """Link those on this machine into `folder`. Returns a variable, and the paths to show.

    Only the models' own files are shown, because Hugging Face's folder also holds a token.
    """
    shown = [folder]
    folder.mkdir()
    for name in MODELS if find_spec("huggingface_hub") else ():
        if source := stored_model(name):
            (folder / name).mkdir()
            for file in FILES:
                shown.append((source / file).resolve())
                (folder / name / file).symlink_to(shown[-1])
    for part in (folder, *folder.iterdir()):
        part.chmod(0o755)
    return {FOLDER_VARIABLE: str(folder)}, shown
