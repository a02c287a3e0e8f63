"""What is made from a trained policy."""
