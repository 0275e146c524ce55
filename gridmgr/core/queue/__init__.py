"""The local schedd's queue: following it, and writing to it."""
