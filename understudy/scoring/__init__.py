"""The closed loop, its score and the verdict."""
