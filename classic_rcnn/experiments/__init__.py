"""Studies, ablations and comparisons: many detectors, measured in one way."""
