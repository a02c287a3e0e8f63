"""The role that learns: fetching, decoding and updating."""
