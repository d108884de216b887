"""Which layer should the SVMs read, and what does fine-tuning add (paper, table 2)?

pool5, fc6 and fc7, before and after fine-tuning, and then box regression. As in the paper, it trains on trainval and
evaluates on test. The rows before fine-tuning need pretrained dense layers: AlexNet's or VGG16's.
"""

from classic_rcnn.cli.scripts import study_script

if __name__ == "__main__":
    study_script("layers", __doc__)
