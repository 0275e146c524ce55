"""The condor_config snippet that gives claimed jobs to gridmgr, and the others to the stock gridmanager."""

from pathlib import Path

from gridmgr.settings import config

_PACKAGE = Path(__file__).resolve().parents[1]
_STAND_IN = "gridmgr-stand-in"


def shipped(name: str) -> Path:
    """A file of config/ or systemd/: inside the package in a wheel, and beside it in a checkout."""
    return _PACKAGE / name if (_PACKAGE / name).exists() else _PACKAGE.parent / name


def is_stand_in(program: str) -> bool:
    return Path(program).name == _STAND_IN


def snippet() -> str:
    stock = config.text("GRIDMANAGER")
    if is_stand_in(stock):
        stock = config.text("GRIDMGR_STOCK_GRIDMANAGER")
    if stock in ("", f"{config.text('SBIN')}/condor_gridmanager"):
        stock = "$(SBIN)/condor_gridmanager"
    template = shipped("config/gridmgr.conf").read_text()
    return template.replace("@STAND_IN@", str(shipped(f"config/{_STAND_IN}"))).replace("@STOCK@", stock)
