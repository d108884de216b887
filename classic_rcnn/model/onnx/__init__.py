"""A model as one ONNX file. Writing it needs torch; ``file`` and ``runtime``, which read and run it, do not."""
