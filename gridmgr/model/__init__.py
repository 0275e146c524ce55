"""Plain data and contracts that every layer shares. No I/O."""
