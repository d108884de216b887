"""Finding and reading a backbone's pretrained weights."""

import pickle
import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from classic_rcnn.errors import RcnnError
from classic_rcnn.files import digest_of
from classic_rcnn.recipe.settings import Features

_ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
_TIMM_NAMES = {"vgg16": "vgg16.tv_in1k", "resnet18": "resnet18.tv_in1k"}
_FILE = "model.safetensors"
#: Models of format 1 name their backbone by its SHA-256 alone. This is the revision of ``modern``'s.
_REVISIONS = {
    "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081": "4610ca143709d58a633b6397a74412c2c3842454"
}


def timm_name(backbone: str) -> str:
    """timm's name for a backbone other than AlexNet."""
    import timm

    name = backbone.removeprefix("timm/")
    if not timm.is_model(name):
        raise RcnnError(f"unknown backbone {backbone!r}; give alexnet, vgg16, resnet18 or a timm model's name")
    return _TIMM_NAMES.get(name, name)


def find_weights(features: Features, digest: str | None = None, revision: str | None = None) -> Path:
    """The user's weights file, or the published one, which is downloaded once.

    A saved model gives the ``digest`` of the file that it was trained on, and if it knows, the hub's ``revision``.
    """
    if features.weights:
        if not Path(features.weights).is_file():
            raise RcnnError(f"{features.weights}: no such weights file")
        return Path(features.weights)
    if features.backbone == "alexnet":
        return _checked(_torchvision_alexnet(), digest)
    return _hub_weights(features.backbone, digest, revision or _REVISIONS.get(digest or ""))


def _checked(path: Path, digest: str | None) -> Path:
    if digest and digest_of(path) != digest:
        raise RcnnError(
            f"{path}: not the weights that this model was trained on, whose SHA-256 is {digest}; "
            "delete the file to download it again"
        )
    return path


def pin_of(path: Path) -> dict[str, str]:
    """What a saved model notes of a published file, to find the very same one again."""
    is_from_hub = path.parent.parent.name == "snapshots"
    return {"backbone_sha256": digest_of(path)} | ({"backbone_revision": path.parent.name} if is_from_hub else {})


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """The tensors in a safetensors or ``.pth`` file. No code in the file is run."""
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError):
        state = None
    if isinstance(state, dict):
        state = state.get("state_dict", state)
    if not isinstance(state, dict) or not all(isinstance(value, torch.Tensor) for value in state.values()):
        raise RcnnError(
            f"{path}: not a file of weights. It is damaged, or holds pickled objects, which are never loaded; "
            "give a .safetensors file, or a .pth file of a plain state dict"
        )
    return {key.removeprefix("module."): value for key, value in state.items()}


def _torchvision_alexnet() -> Path:
    path = Path(torch.hub.get_dir()) / "checkpoints" / _ALEXNET_URL.rpartition("/")[2]
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(_ALEXNET_URL, str(path), hash_prefix=path.stem.rpartition("-")[2])
        except (OSError, RuntimeError) as error:
            raise RcnnError(
                f"could not download AlexNet's weights ({error}). "
                f"Fetch {_ALEXNET_URL} and save it as {path}, or give it as --weights FILE"
            ) from None
    return path


def _hub_weights(backbone: str, digest: str | None, revision: str | None) -> Path:
    import huggingface_hub as hub

    # A full name is the repository's too. Knowing that spares the seconds that importing timm takes.
    full_name = _TIMM_NAMES.get(backbone, backbone).removeprefix("timm/")
    repository = f"timm/{full_name}" if re.fullmatch(r"\w+\.\w+", full_name) else _repository_of(backbone)
    cached: object
    if digest:  # any revision that is on this machine will do, if it has the same file
        folder = Path(hub.constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")
        cached = next(
            (path for path in folder.glob(f"*/{_FILE}") if path.is_file() and digest_of(path) == digest), None
        )
    else:
        cached = hub.try_to_load_from_cache(repository, _FILE)
    if isinstance(cached, str | Path):
        return Path(cached)
    timm_name(backbone)  # an unknown name is a clearer error than a failed download
    try:
        if digest and not revision:
            revision = _revision_with(repository, digest)
        path = Path(hub.hf_hub_download(repository, _FILE, revision=revision))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        url = f"https://huggingface.co/{repository}/resolve/{revision or 'main'}/{_FILE}"
        advice = f"Fetch {url} and give it as --weights FILE, or copy the Hugging Face cache from a machine that has it"
        if digest:
            advice = "On a machine with a network, `rcnn export` copies this model into a folder that needs none"
        raise RcnnError(f"could not download the weights of {backbone} ({type(error).__name__}). {advice}") from None
    return _checked(path, digest)


def _revision_with(repository: str, digest: str) -> str | None:
    """For a model that names no revision: the newest whose file has this SHA-256, which is the hub's tag for it."""
    import huggingface_hub as hub

    def has_it(revision: str) -> bool:
        return hub.get_hf_file_metadata(hub.hf_hub_url(repository, _FILE, revision=revision)).etag == digest

    if has_it("main"):
        return "main"
    return next(filter(has_it, (commit.commit_id for commit in hub.list_repo_commits(repository))), None)


def _repository_of(backbone: str) -> str:
    import timm

    try:
        repository = getattr(timm.get_pretrained_cfg(timm_name(backbone)), "hf_hub_id", None)
    except RuntimeError:  # an unknown tag after the name
        repository = None
    if not repository:
        raise RcnnError(f"timm has no published weights for {backbone!r}; give them as --weights FILE")
    return repository
