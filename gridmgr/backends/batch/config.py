"""Runs a script with the variables of the site's blah.config."""

from gridmgr.backends.batch.host import Host, Outcome

_LOAD = """export BLAHPD_LOCATION={location} GLITE_LOCATION={location}
for libexec in {location}/libexec/blahp {location}/libexec /usr/libexec/blahp; do
  [ -r "$libexec/blah_load_config.sh" ] && . "$libexec/blah_load_config.sh" >&2 </dev/null && break
done
"""


def run_configured(host: Host, script: str) -> Outcome:
    return host.run(_LOAD.format(location=host.location) + script, profile=True)
