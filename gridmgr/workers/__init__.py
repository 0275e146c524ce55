"""What a worker process does: every call that blocks, opens a user's file or evaluates an expression."""
