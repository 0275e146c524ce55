"""A job's files as ARC needs them."""

from gridmgr.backends import manifest
from gridmgr.backends.manifest import Input, Inputs, Output
from gridmgr.model.ads import Ad

# ARC starts a job once it has every input. A job with none gets this empty one, and so waits for it.
GATE = ".gridmgr_start"
STREAMS = (("Out", "_arc_stdout"), ("Err", "_arc_stderr"))


def inputs(ad: Ad) -> Inputs:
    found = manifest.inputs(ad)
    if all(entry.url for entry in found.files):
        found.files.append(Input(GATE))
    return found


def outputs(ad: Ad) -> list[Output]:
    return manifest.outputs(ad, "_arc_")
