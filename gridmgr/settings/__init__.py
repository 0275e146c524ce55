"""gridmgr's knobs, read from condor_config; and the snippet that gives it its jobs."""
