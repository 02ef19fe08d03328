import re
import shutil

import pytest
import torch

from nasion.zuna import selftest
from nasion_service.cli import main


@pytest.fixture
def doctor(capsys, tmp_path):
    def run(*flags):
        code = main(["doctor", f"--data-dir={tmp_path / 'data'}", *flags])
        lines = (line.split(maxsplit=2) for line in capsys.readouterr().out.splitlines())
        return code, {subject: (state, said) for state, subject, said in lines}

    return run


def test_doctor_checks_and_times_the_weights_that_are_here(doctor, checkpoints, tmp_path):
    code, found = doctor(f"--model=mine={checkpoints['zuna1']}", "--precision=bfloat16")

    assert code == 0 and {state for state, _ in found.values()} == {"ok"}
    assert {"system", "packages", "cpu", "gpu", "precision", "compiler", "data"} <= set(found)
    apart, seconds = re.search(r"is (\S+)% from float32.* take (\S+) s", found["mine"][1]).groups()
    assert 0 < float(apart) < 5 and float(seconds) >= 0
    assert not (tmp_path / "data").exists()


def test_doctor_goes_on_after_damaged_weights_and_fails(doctor, checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints["zuna1"], tmp_path / "cut")
    next(folder.glob("*.safetensors")).write_bytes(b"\0" * 100)

    code, found = doctor(f"--model=cut={folder}", f"--model=whole={checkpoints['zuna1']}")

    assert code == 1 and found["cut"][0] == "FAILS" and found["whole"][0] == "ok"


def test_doctor_gives_the_cause_of_a_gpu_that_fails(doctor, monkeypatch):
    def no_code(model):
        if seen:
            raise RuntimeError("CUDA error: no kernel image is available for execution")
        seen.append(model)
        return torch.ones(1)

    seen = []
    selftest.prove.cache_clear()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(selftest, "GPU", "cpu")
    monkeypatch.setattr(selftest, "probe", no_code)

    code, found = doctor()

    assert code == 1 and found["gpu"][0] == "FAILS" and "architecture" in found["gpu"][1]
