"""Which proposals should box regression learn from (paper, appendix C)?

Varies regression.min_iou. A box far from its object sets a hopeless task, and near ones alone are few. The features
and the SVMs are shared.
"""

from classic_rcnn.cli.scripts import study_script

if __name__ == "__main__":
    study_script("regression-iou", __doc__)
