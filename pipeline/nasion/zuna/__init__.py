"""Zyphra's ZUNA networks, for inference. Importing this package does not import torch."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from nasion.zuna.model import Zuna

__all__ = ["load"]


def load(
    folder_or_hub_name: str | os.PathLike[str],
    device: "str | torch.device" = "cpu",
    precision: str = "float32",
) -> "Zuna":
    """Load a ZUNA1 or ZUNA1.1 checkpoint.

    Parameters
    ----------
    folder_or_hub_name : str or path
        ``"zuna1.1"``, ``"zuna1"``, a Hugging Face repository, or a folder that holds
        ``config.json`` and ``model-00001-of-00001.safetensors``.
    device : str or torch.device
        Where the network runs.
    precision : {"float32", "bfloat16", "int8", "auto"}
        Arithmetic of the large products. ``"auto"`` is the faster of the first two on `device`.

    Returns
    -------
    network : Zuna
        Offers ``encode`` and ``sample``.
    """
    from nasion.zuna.checkpoint import locate
    from nasion.zuna.model import Zuna

    return Zuna(locate(folder_or_hub_name), device, precision)
