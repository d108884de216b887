"""The rcnn command: argument parsing and terminal output."""
