"""PCA of a frozen backbone's map, which shortens each box's row and loses little."""

import numpy as np

from classic_rcnn.arrays import Arrays

_WHITENING = 0.1  # variances are evened out by this power; full whitening, 0.5, lets noise drown the main directions


def fit_projection(cells: np.ndarray, scenes: np.ndarray, channels: int) -> Arrays:
    """``cells`` are ``(N, C)`` samples of the training images' maps, and ``scenes`` their ``(images, C)`` summaries."""
    from sklearn.decomposition import PCA

    pca = PCA(min(channels, *cells.shape), svd_solver="covariance_eigh").fit(cells.astype(np.float64))
    variances = pca.explained_variance_ + 1e-12
    gains = (variances + 1e-3 * variances[0]) ** -_WHITENING
    weights = pca.components_ * (gains / np.sqrt(variances @ gains**2))[:, None]
    return {
        "projection.weights": np.ascontiguousarray(weights, np.float32),
        "projection.bias": (-weights @ pca.mean_).astype(np.float32),
        "projection.mean_scene": scenes.mean(axis=0, dtype=np.float32),
    }
