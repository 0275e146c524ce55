import os

import htcondor2
import pytest

from gridmgr.settings import config


@pytest.fixture
def load(tmp_path):
    """Makes some text this process's condor_config, until the test ends."""
    before = os.environ["CONDOR_CONFIG"]
    binding = config.text("SEC_FS_ENFORCE_CHANNEL_BINDING")

    def load(text, schedd=""):
        (tmp_path / "condor_config").write_text(text + "\n")
        os.environ["CONDOR_CONFIG"] = str(tmp_path / "condor_config")
        config.load(schedd)

    yield load
    os.environ["CONDOR_CONFIG"] = before
    config.load()
    htcondor2.param["SEC_FS_ENFORCE_CHANNEL_BINDING"] = binding
