"""The networks of Fast R-CNN and Faster R-CNN."""
