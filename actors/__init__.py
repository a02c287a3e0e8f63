"""The role that plays: environments, exploration, and cutting experience into chunks."""
