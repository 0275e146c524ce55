"""What falls due by the clock, beside the jobs' states: policy, leases and Grid ads."""
