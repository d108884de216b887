"""Labelled images: the data set type, image loading, and a reader for each annotation format."""
