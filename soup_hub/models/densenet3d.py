"""DenseNet in three dimensions, registered with timm."""
