"""One endpoint for each user, CE and credential: limits, batching, polling and the breaker."""
