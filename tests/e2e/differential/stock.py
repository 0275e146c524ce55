"""What tests need to know of the stock gridmanager's own doings."""

import re

from tests.lab.gate import Gate

TRIES = 3
LOST_REQUEST = re.compile(r"curl_easy_perform\(\) failed|resource .+ is (now|still) down")


def stock_log(site):
    return "".join(site.local.log(path.name) for path in site.local.dir.glob("log/GridmanagerLog*"))


def despite_lost_requests(scenario, make_sites):
    """Now and then a TLS handshake with ARC fails, and stock then holds its job or waits for minutes.

    So `scenario(gate, *sites)` starts afresh if it fails after stock has logged that, and only then.
    """
    for tries_left in reversed(range(TRIES)):
        sites, gate = make_sites(), Gate()
        try:
            scenario(gate, *sites)
            break
        except (AssertionError, TimeoutError):
            if not (tries_left and any(LOST_REQUEST.search(stock_log(site)) for site in sites)):
                raise
            for site in sites:
                site.remove_all_jobs()
        finally:
            gate.open()
