"""What do the localiser's proposals and box head add to selective search with ridge regression?

The paper has no localiser. Give --preset modern. All variants share the backbone's maps.
"""

from classic_rcnn.cli.scripts import study_script

if __name__ == "__main__":
    study_script("localiser", __doc__)
