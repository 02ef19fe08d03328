"""The page's main path in Firefox. test_firefox.py runs this in a network of its own: SCRATCH."""

import shutil
import sys
from pathlib import Path

import mne
import numpy as np
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.expected_conditions import element_to_be_clickable
from selenium.webdriver.support.wait import WebDriverWait

from nasion.recording import simulate
from nasion_service.launch import ServerProcess
from waiting import eventually

scratch = Path(sys.argv[1])
simulate(10, 128).export(source := scratch / "sub-01.edf", verbose="error")
options = webdriver.FirefoxOptions()
options.binary_location = str(Path(shutil.which("firefox-esr")).resolve())
options.add_argument("--headless")
options.set_preference("browser.download.folderList", 2)
options.set_preference("browser.download.dir", str(scratch / "downloads"))
driver = webdriver.FirefoxService(shutil.which("geckodriver"))


def ready(selector):
    return WebDriverWait(firefox, 90).until(element_to_be_clickable((By.CSS_SELECTOR, selector)))


def downloaded(button, pattern):
    ready(button).click()
    folder = scratch / "downloads"
    return eventually(
        lambda: (
            not any(folder.glob("*.part")) and [x for x in folder.glob(pattern) if x.stat().st_size]
        )
    )[0]


with (
    ServerProcess(scratch / "data", scratch / "log", "--no-dashboard", "--cpu-actors=1") as server,
    webdriver.Firefox(options, driver) as firefox,
):
    firefox.set_window_size(1366, 900)
    firefox.get(server.url)
    eventually(lambda: "EDF" in ready("#formats").text)
    firefox.find_element(By.ID, "files").send_keys(str(source))
    eventually(lambda: "No suspect was found" in ready("body").text)  # the rows move until then
    traces = ready("#traces[aria-busy=false]")
    # The middle row is Cz, and the time axis puts it 12 pixels below the middle.
    webdriver.ActionChains(firefox).move_to_element_with_offset(traces, 0, 12).click().perform()
    eventually(lambda: ready("[name=bad_channels]").get_property("value") == "Cz")
    ready("#start").click()
    eventually(lambda: "Rebuilt Cz with kriging." in ready("#summary").text)
    eventually(lambda: ready("#format").get_property("value") == "edf")
    result, report = downloaded("#download", "*.edf"), downloaded("#report", "*.html")

before, after = (mne.io.read_raw(x, verbose="error") for x in (source, result))
changed = (before.get_data() != after.get_data()).any(axis=1)
assert np.array(before.ch_names)[changed].tolist() == ["Cz"]
assert "Rebuilt Cz with kriging." in report.read_text()
print("the repair and its report were downloaded")
