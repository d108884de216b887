"""The three ways to describe regions. Each encodes an image into arrays fit to cache, and reads rows from those."""

from classic_rcnn.features.pooled import PooledExtractor, PooledRegions
from classic_rcnn.features.warped import WarpedExtractor, WarpedRegions
from classic_rcnn.successors.extractor import RoiExtractor, RoiRegions

Extractor = WarpedExtractor | PooledExtractor | RoiExtractor
Regions = WarpedRegions | PooledRegions | RoiRegions

EXTRACTORS: dict[str, type[Extractor]] = {"warp": WarpedExtractor, "pool": PooledExtractor, "roi": RoiExtractor}
