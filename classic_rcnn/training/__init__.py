"""The learning algorithms, on plain arrays: fine-tuning, SVMs, box regression, calibration."""
