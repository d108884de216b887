"""What makes the boxes tighter: nothing, ridge regression, or Canny edges (paper, section 3.5)?

Canny edges are no part of the paper, though some accounts of it use them. All variants share the SVMs.
"""

from classic_rcnn.cli.scripts import study_script

if __name__ == "__main__":
    study_script("refinement", __doc__)
