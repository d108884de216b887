"""From what overlap does one detection remove another (paper, section 2.2)?

Varies nms.iou. A low threshold loses objects that stand close together, and a high one keeps duplicates. Nothing is
trained again but the calibration.
"""

from classic_rcnn.cli.scripts import study_script

if __name__ == "__main__":
    study_script("nms-iou", __doc__)
