"""The admin socket: what the daemon tells operators and users, and what they may have it do."""
