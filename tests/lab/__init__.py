"""Real HTCondor daemons in a private, throw-away system. docs/contributing.md explains it."""
