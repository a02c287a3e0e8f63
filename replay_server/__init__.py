"""The role that stores: a prioritised table behind a rate limiter."""
