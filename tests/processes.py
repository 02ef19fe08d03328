"""Finding and ending the processes of a server that a test started."""

from contextlib import suppress

import psutil


def family(pid):
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def titled(pid, *words):
    """The descendants of `pid` whose title, which Ray sets to the call's name, has all `words`."""
    found = []
    for process in family(pid):
        with suppress(psutil.Error):
            title = " ".join(process.cmdline())
            found += (
                [process] if title.startswith("ray::") and all(w in title for w in words) else []
            )
    return found


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] if process.is_running() and process.status() != "zombie" else []
    return found
