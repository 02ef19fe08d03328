import shutil
from pathlib import Path

import pytest

from processes import on_loopback


@pytest.mark.slow
def test_the_main_path_works_in_firefox(tmp_path):
    if not (shutil.which("firefox-esr") and shutil.which("geckodriver")):
        pytest.skip("needs firefox-esr and geckodriver on the PATH")

    printed = on_loopback(Path(__file__).with_name("act_out_in_firefox.py"), tmp_path)

    assert "the repair and its report were downloaded" in printed
