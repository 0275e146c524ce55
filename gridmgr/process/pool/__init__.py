"""The core's side of the workers: borrowing them, and calling them."""
