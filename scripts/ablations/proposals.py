"""How much do the search and the number of its boxes matter (paper, section 2.1)?

Varies proposals.engine, and on the native engine proposals.mode and proposals.limit, one at a time.
"""

from classic_rcnn.cli.scripts import study_script

if __name__ == "__main__":
    study_script("proposals", __doc__)
