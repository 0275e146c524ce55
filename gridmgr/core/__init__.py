"""The unprivileged heart of the daemon: it runs the lifecycle's effects, in batches."""
