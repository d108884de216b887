"""Region features: backbones, warping and pooling."""
