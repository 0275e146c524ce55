"""The grid jobs in a job_queue.log, built from its records."""

import codecs
import re

from gridmgr.model.ads import NOT_UTF8, PRIVATE, Ad

_GRID_KEY = re.compile(rb"\n103 (\d+\.-?\d+) JobUniverse 9\n", re.IGNORECASE)
_SHARED_VALUE = 24  # characters; longer values are seldom the same for two jobs

codecs.register_error("gridmgr-mark", lambda error: (NOT_UTF8, error.end))


class QueuedAd(Ad):
    __slots__ = ("__weakref__", "id", "own_size")

    def __init__(self, key: str, spelling: dict[str, str]) -> None:
        super().__init__(None, spelling)
        self.id = key
        self.own_size = 0  # of all its records, so at least that of its values

    @property
    def size(self) -> int:
        return self.own_size + (self.parent.own_size if isinstance(self.parent, QueuedAd) else 0)


def cluster_key(key: str) -> str:
    return key if key[0] == "0" else f"0{key.partition('.')[0]}.-1"


class Table:
    """Other jobs are skipped, so a schedd full of them costs no memory."""

    def __init__(self) -> None:
        self.ads: dict[str, QueuedAd] = {}  # by key: jobs, their clusters, and the schedd's own records
        self.procs: dict[str, dict[str, None]] = {}  # the jobs of each cluster
        self.changed: dict[str, QueuedAd] = {}
        self._wanted: set[str] = set()
        self._spelling: dict[str, str] = {}
        self._lowered: dict[str, str] = {}

    def look_ahead(self, records: bytes) -> None:
        """Learn which clusters are grid jobs, since an ad's universe is not its first record."""
        self._wanted.update(cluster_key(key.decode()) for key in _GRID_KEY.findall(b"\n" + records))

    def missed(self) -> bool:
        """Whether a cluster that was skipped has turned out to be wanted, since this was last asked."""
        wanted, self._wanted = self._wanted, set()
        return any(cluster not in self.ads for cluster in wanted)

    def apply(self, records: bytes) -> None:
        ads, changed, lowered = self.ads, self.changed, self._lowered
        values: dict[str, str] = {}
        for line in records.decode(errors="gridmgr-mark").split("\n"):
            fields = line.split(" ", 3)
            if len(fields) == 4 and fields[0] == "103":
                if (ad := ads.get(fields[1])) is not None:
                    _, key, name, raw = fields
                    if not (lower := lowered.get(name) or self._learn(name)):
                        continue
                    if len(raw) <= _SHARED_VALUE:
                        raw = values.setdefault(raw, raw)
                    ad.own[lower] = raw
                    ad.own_size += len(line)
                    changed[key] = ad
            elif len(fields) > 1 and fields[1]:
                self._apply_other(fields)

    def _learn(self, name: str) -> str:
        """Empty for an attribute that is not kept."""
        if PRIVATE.fullmatch(key := name.lower()):
            return ""
        self._lowered[name] = key
        self._spelling.setdefault(key, name)
        return key

    def _apply_other(self, fields: list[str]) -> None:
        operation, key = fields[:2]
        if operation == "101":
            self._create(key)
        elif (ad := self.ads.get(key)) is None:
            return
        elif operation == "104" and len(fields) > 2:
            ad.own.pop(fields[2].lower(), None)
            self.changed[key] = ad
        elif operation == "102":
            self.changed[key] = self.ads.pop(key)
            self.procs.pop(key, None)
            self.procs.get(cluster_key(key), {}).pop(key, None)

    def _create(self, key: str) -> None:
        if key.startswith("0."):
            self.ads[key] = QueuedAd(key, self._spelling)
            return
        cluster = cluster_key(key)
        if cluster in self._wanted and cluster not in self.ads:
            self._wanted.remove(cluster)
            self.ads[cluster] = QueuedAd(cluster, self._spelling)
            self.procs[cluster] = {}
        if cluster in self.ads and is_job(key):
            self.ads[key] = self.changed[key] = ad = QueuedAd(key, self._spelling)
            ad.parent = self.ads[cluster]
            self.procs[cluster][key] = None


def is_job(key: str) -> bool:
    return key[0] != "0" and "-" not in key
