"""Import this module to register `densenet121_3d` and `densenet_tiny_3d` with timm.

After that, `timm.create_model("hf-hub:owner/repo", pretrained=True)` loads a soup of 3D models.
"""

from soup_hub.models.densenet3d import densenet121_3d, densenet_tiny_3d

__all__ = ["densenet121_3d", "densenet_tiny_3d"]
