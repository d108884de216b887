"""Which windows count as objects in fine-tuning (paper, section 2.3 and appendix B)?

Varies finetune.positive_iou. A low threshold gives many loose positives, and a high one few tight ones. Every value
fine-tunes a network of its own, so this study is slow.
"""

from classic_rcnn.cli.scripts import study_script

if __name__ == "__main__":
    study_script("finetune-iou", __doc__)
