"""gridmgr beside the tuned stock gridmanager, on the same work in one run."""
