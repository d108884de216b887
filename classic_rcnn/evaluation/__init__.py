"""Scoring detections and proposals against ground truth."""
