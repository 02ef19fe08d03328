import re
from pathlib import Path

import pytest

from processes import on_loopback


@pytest.mark.slow
def test_between_mne_lsls_player_and_reader_no_sample_is_lost_though_the_source_restarts(tmp_path):
    printed = on_loopback(Path(__file__).with_name("act_out_lsl.py"), tmp_path)

    assert "every sample came once, and in order" in printed


@pytest.mark.slow
def test_the_demo_breaks_a_channel_and_mends_it():
    printed = on_loopback("-m", "nasion_service", "live", "--demo")

    assert "Cz taken over: noisy" in printed and "Cz given back" in printed
    before, after = map(float, re.findall(r"([\d.e+]+) µV off as", printed))
    assert after < before / 10
