"""Images and volumes: from bytes to pixels, and their augmentation."""
