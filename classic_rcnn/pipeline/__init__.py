"""Arranging the stages: cache, workers and run folders."""
