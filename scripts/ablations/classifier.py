"""Why train SVMs, when fine-tuning leaves a softmax (paper, appendix B)?

The softmax learned from loose positives and random negatives; the SVMs learn from exact positives and hard
negatives. Both variants share one fine-tuning.
"""

from classic_rcnn.cli.scripts import study_script

if __name__ == "__main__":
    study_script("classifier", __doc__)
