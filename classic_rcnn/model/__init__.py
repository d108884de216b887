"""The detector as one model of five parts: the parts, how a recipe picks them, and how they are stored."""
