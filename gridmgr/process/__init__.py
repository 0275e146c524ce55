"""The process tree: the top process, the core's start-up, the worker pool and the stand-in."""
