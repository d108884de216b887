"""Which boxes are negatives for an SVM (paper, section 2.3)?

Varies svm.negative_iou from 0 to 0.5. Too low, and the SVM never sees a badly placed box; too high, and it is told
that near misses are background. The features are computed once, and only the SVMs are fitted for each value.
"""

from classic_rcnn.cli.scripts import study_script

if __name__ == "__main__":
    study_script("svm-iou", __doc__)
