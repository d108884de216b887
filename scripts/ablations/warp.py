"""How should a box of any shape become a square (paper, appendix A)?

Varies warp.mode, warp.context and warp.fill: twelve variants. Each passes every box through the network again, so
use --subset.
"""

from classic_rcnn.cli.scripts import study_script

if __name__ == "__main__":
    study_script("warp", __doc__)
