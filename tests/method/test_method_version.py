"""An output is made again only if METHOD_VERSION differs, so results may not change without it."""

import json

from numpy.testing import assert_allclose

import nasion
from method.outputs import STORED, outputs

WAY_OUT = "Raise nasion.METHOD_VERSION, and run `python tests/method/outputs.py`."


def test_results_change_only_with_the_method_version():
    stored, present = json.loads(STORED.read_text()), outputs()

    assert stored["method"] == nasion.METHOD_VERSION, WAY_OUT
    assert present.keys() == stored["outputs"].keys(), WAY_OUT
    for name, values in stored["outputs"].items():
        assert_allclose(present[name], values, atol=5e-3, err_msg=f"{name} has changed. {WAY_OUT}")
