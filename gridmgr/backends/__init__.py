"""Translators between the lifecycle and each kind of CE. They run in workers, as the job's owner."""
