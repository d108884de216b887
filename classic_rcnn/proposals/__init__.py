"""Region proposals: selective search by OpenCV or by the native engine."""
