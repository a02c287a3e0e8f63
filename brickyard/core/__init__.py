"""The vocabulary that the roles share."""
