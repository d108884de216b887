"""The two ways to describe regions. Each encodes an image into arrays fit to cache, and reads rows from those."""

from classic_rcnn.features.pooled import PooledExtractor, PooledRegions
from classic_rcnn.features.warped import WarpedExtractor, WarpedRegions

Extractor = WarpedExtractor | PooledExtractor
Regions = WarpedRegions | PooledRegions

EXTRACTORS: dict[str, type[Extractor]] = {"warp": WarpedExtractor, "pool": PooledExtractor}
