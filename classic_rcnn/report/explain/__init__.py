"""The page of ``rcnn explain``, which follows one image through one model."""
