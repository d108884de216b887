"""Finding and reading a backbone's pretrained weights."""

import pickle
import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from classic_rcnn.errors import RcnnError
from classic_rcnn.recipe.settings import Features

_ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
_TIMM_NAMES = {"vgg16": "vgg16.tv_in1k", "resnet18": "resnet18.tv_in1k"}


def timm_name(backbone: str) -> str:
    """timm's name for a backbone other than AlexNet."""
    import timm

    name = backbone.removeprefix("timm/")
    if not timm.is_model(name):
        raise RcnnError(f"unknown backbone {backbone!r}; give alexnet, vgg16, resnet18 or a timm model's name")
    return _TIMM_NAMES.get(name, name)


def find_weights(features: Features) -> Path:
    """The user's weights file, or the published one, which is downloaded once."""
    if features.weights:
        if not Path(features.weights).is_file():
            raise RcnnError(f"{features.weights}: no such weights file")
        return Path(features.weights)
    return _torchvision_alexnet() if features.backbone == "alexnet" else _hub_weights(features.backbone)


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


def _hub_weights(backbone: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # A full name is the repository's too. Knowing that spares the seconds that importing timm takes.
    full_name = _TIMM_NAMES.get(backbone, backbone).removeprefix("timm/")
    repository = f"timm/{full_name}" if re.fullmatch(r"\w+\.\w+", full_name) else _repository_of(backbone)
    if isinstance(cached := try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    timm_name(backbone)  # an unknown name is a clearer error than a failed download
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise RcnnError(
            f"could not download the weights of {backbone} ({type(error).__name__}). Fetch "
            f"https://huggingface.co/{repository}/resolve/main/model.safetensors and give it as --weights FILE, "
            "or copy the Hugging Face cache folder from a machine that has it"
        ) from None


def _repository_of(backbone: str) -> str:
    import timm

    try:
        repository = getattr(timm.get_pretrained_cfg(timm_name(backbone)), "hf_hub_id", None)
    except RuntimeError:  # an unknown tag after the name
        repository = None
    if not repository:
        raise RcnnError(f"timm has no published weights for {backbone!r}; give them as --weights FILE")
    return repository
