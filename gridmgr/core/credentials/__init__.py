"""Follows jobs' proxies and tokens: their renewal, their delegation, and their kept copies."""
