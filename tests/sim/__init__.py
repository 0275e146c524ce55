"""The production core on a virtual clock, among fakes that fail as a seed says. See docs/promises.md."""
