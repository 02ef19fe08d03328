"""Our network against upstream's outputs."""

import json
import os

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from nasion import ModelError, zuna
from nasion.zuna.checkpoint import Config, locate
from nasion.zuna.network import EncoderDecoder, TokenLayout

CASES = ["single", "packed", "dropped", "guided", "long", "one_step"]
VERSIONS = ["zuna1", "zuna1.1"]
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]


def read_case(folder, name):
    stored = load_file(folder / "cases.safetensors")
    case = {key.split(".")[1]: value for key, value in stored.items() if key.startswith(f"{name}.")}
    inputs = case["tokens"], case["tok_idx"], case["seq_lens"]
    options = {"noise": case["noise"], "steps": case["steps"].item(), "cfg": case["cfg"].item()}
    return case, inputs, options


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.slow
def test_float32_matches_upstream(shared, version, name, device):
    folder = shared / "zuna" / f"{version}-tiny"
    case, inputs, options = read_case(folder, name)
    model = zuna.load(folder, device)
    decoder = model._network.decoder
    layout = TokenLayout.of(case["tok_idx"].to(device), case["seq_lens"].tolist(), model.config)
    context = decoder.context(case["latent"].to(device))

    velocity = decoder(case["noise"].to(device), case["t"].item(), context, layout)

    assert model.version == version
    assert_close(model.encode(*inputs).cpu(), case["latent"], atol=1e-4, rtol=0)
    assert_close(velocity.cpu(), case["velocity"], atol=2e-5, rtol=0)
    assert_close(model.sample(*inputs, **options).cpu(), case["sample"], atol=2e-5, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["packed", "guided"])
@pytest.mark.parametrize("version", VERSIONS)
def test_bfloat16_is_within_three_percent_of_upstream(shared, version, name, device):
    folder = shared / "zuna" / f"{version}-tiny"
    case, inputs, options = read_case(folder, name)

    sample = zuna.load(folder, device, "bfloat16").sample(*inputs, **options).cpu()

    assert 1e-4 < (sample - case["sample"]).norm() / case["sample"].norm() <= 0.03


@pytest.mark.parametrize("version", VERSIONS)
def test_full_size_networks_have_exactly_the_published_tensors(shared, version):
    settings = json.loads((shared / "zuna" / f"config-{version}.json").read_text())["model"]
    with torch.device("meta"):
        network = EncoderDecoder(Config.parse(settings), version)

    ours = {f"model.{name}": list(tensor.shape) for name, tensor in network.state_dict().items()}

    assert ours == json.loads((shared / "zuna" / f"keys-{version}.json").read_text())


def test_published_zuna1_encoder_matches_zuna_rs(shared):
    try:
        checkpoint = locate("zuna1", download=os.environ.get("NASION_TEST_DOWNLOAD") == "1")
    except ModelError:
        pytest.skip("needs the published ZUNA1 weights: NASION_TEST_DOWNLOAD=1 fetches them")
    model = zuna.load(checkpoint.weights.parent)
    golden = load_file(shared / "zuna/golden/sample1.zuna1.safetensors")
    expected = load_file(shared / "zuna/zuna-rs/embeddings.safetensors")

    for window in range(3):
        tokens, tok_idx = golden[f"tokens_{window}"], golden[f"tok_idx_{window}"]
        latent = model.encode(tokens, tok_idx, [len(tokens)])
        assert_close(latent, expected[f"embeddings_{window}"], atol=1e-3, rtol=0)
