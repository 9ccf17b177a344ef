"""One made-up head, as different scanners would write it."""

import nibabel as nib
import numpy as np
from scipy.spatial.transform import Rotation


def tilt(degrees):
    return nib.affines.from_matvec(Rotation.from_euler("z", degrees, degrees=True).as_matrix())


def head(shape=(20, 24, 20), voxel=(3, 3, 3), degrees=0, radius=20, offset=(0, 0, 0), unit="mm", air=0):
    """An egg with a spot on its right side, `offset` mm from the middle of the field of view."""
    axes = tilt(degrees)[:3, :3] * voxel
    places = (np.moveaxis(np.indices(shape), 0, -1) - np.subtract(shape, 1) / 2) @ axes.T - offset
    egg = (1 - np.tanh((np.linalg.norm(places / [1, 1.3, 0.9], axis=-1) - radius) / 4)) / 2
    spot = np.exp(-np.square(places - [9, 6, 0]).sum(axis=-1) / 50)
    affine = nib.affines.from_matvec(axes / {"meter": 1000, "micron": 0.001, "mm": 1}[unit], np.add(shape, 50))
    image = nib.Nifti1Image(np.float32(air + 100 * (egg + spot) * bool(radius)), affine)
    image.header.set_xyzt_units(unit)
    return image


def coded(image, qform=None, sform=None):
    """With these two transforms, of which None is switched off."""
    image.set_qform(qform, code=0 if qform is None else 1)
    image.set_sform(sform, code=0 if sform is None else 1)
    return nib.Nifti1Image(image.dataobj, None, image.header)


SAME_HEAD = {
    "finer": lambda: head((40, 48, 40), (1.5, 1.5, 1.5)),
    "thick slices": lambda: head((30, 36, 14), (2, 2, 4.5)),
    "tilted": lambda: head((30, 36, 30), (2, 2, 2), degrees=25),
    "sagittal": lambda: head((30, 36, 24), (2, 2, 2.5)).as_reoriented([[2, -1], [0, -1], [1, 1]]),
    "off centre in a wide field": lambda: head((40, 44, 44), (2.5, 2.5, 2.5), offset=(-15, 10, 20)),
    "wider, with the same voxels": lambda: head((28, 30, 26), offset=(9, 0, -6)),
    "narrower, in air of -1000": lambda: head((18, 22, 18), air=-1000),
    "metres": lambda: head((30, 36, 30), (2, 2, 2), unit="meter"),
    "microns": lambda: head((30, 36, 30), (2, 2, 2), unit="micron"),
    "qform alone": lambda: coded(image := head(degrees=25), qform=image.affine.copy()),
    "stale qform": lambda: coded(image := head(degrees=25), qform=np.eye(4), sform=image.affine.copy()),
}


def _with(image, box, value):
    image.dataobj[box] = value
    return image


ODD = {
    "long neck": lambda: _with(head((20, 24, 40), offset=(0, 0, 30)), np.s_[6:14, 8:16, :26], 100),
    "tilted neck": lambda: _with(head((30, 36, 50), (2, 2, 2), 25, offset=(0, 0, 20)), np.s_[9:20, 9:20, :30], 100),
    "spike": lambda: _with(head((24, 24, 24)), (3, 4, 5), 32767),
}
