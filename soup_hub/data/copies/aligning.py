"""Copies that were shifted, cropped, recoloured or turned by any angle: align two thumbnails, and compare their detail.

A view is the pattern on rings around one point of a thumbnail. Two views that look alike propose an alignment.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from soup_hub.data.copies.neighbours import nearest, quantised, unit
from soup_hub.data.copies.thumbnails import SIDE
from soup_hub.progress import bar

Pictures = NDArray[np.float32]  # (B, side, side)

_ZOOMS = (1.0, 0.8)  # a view bears a tenth of zoom, so these reach crops of about three quarters of the side
_BLOBS = 3  # views at each zoom, besides the one around the centre
_RADII = np.linspace(3.5, 19, 8, dtype=np.float32)
_HARMONICS = np.arange(1, 13)
_NEIGHBOURS = 8
_LIKE = 0.7  # the correlation of two views that is worth an alignment, and of two aligned textures a closer look
_AGREEMENT = 0.6  # the correlation of fine detail in two copies ...
_AREA = 30  # ... and the pixels' worth of it that they share
_PATTERNS = 8
_MARGIN = 8  # captions, markers and the corners that a turn fills in lie here, so it is not compared
_MIDDLE = slice(_MARGIN, SIDE - _MARGIN)
_CENTRE = (SIDE - 1) / 2


@dataclass(frozen=True)
class Proposals:
    """Pairs of thumbnails that may be copies, the likeliest first."""

    pairs: NDArray[np.int64]  # (P, 2)
    anchors: NDArray[np.float32]  # (P, 2): a point of the first, as y and x
    warps: NDArray[np.float32]  # (P, 2, 3): from an offset to that point, and a 1, to a point of the second


def propose(grey: NDArray[np.uint8], rows: NDArray[np.int64]) -> Proposals:
    """Among these rows of the (N, SIDE, SIDE) thumbnails."""
    places, views, keys = _in_batches(lambda batch: _views(grey[rows[batch]].astype(np.float32)), len(rows))
    owners = np.repeat(rows, len(views) // len(rows))
    near = nearest(keys, keys, _NEIGHBOURS)
    first, second = np.nonzero(near >= 0)[0], near[near >= 0]
    likeness, angles, mirrors = _in_batches(lambda b: _best_turn(views[first[b]], views[second[b]]), len(first), 1024)
    order = np.flatnonzero((likeness >= _LIKE) & (owners[first] != owners[second]))
    order = order[np.argsort(-likeness[order].round(3), kind="stable")]
    pairs = np.column_stack([owners[first[order]], owners[second[order]]])
    best = np.sort(np.unique(np.sort(pairs) @ [len(grey), 1], return_index=True)[1])  # one for each pair
    order = order[best]
    source, target, mirror = places[first[order]], places[second[order]], mirrors[order]
    cos, sin = target[:, 2] / source[:, 2] * [np.cos(angles[order]), np.sin(angles[order])]
    warps = np.array([[cos * mirror, sin, target[:, 0]], [-sin * mirror, cos, target[:, 1]]], dtype=np.float32)
    return Proposals(pairs[best], source[:, :2], warps.transpose(2, 0, 1))


def confirm(grey: NDArray[np.uint8], proposals: Proposals, chosen: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which of the chosen proposals are copies."""

    def check(batch: slice) -> tuple[NDArray[np.bool_]]:
        first, second = grey[proposals.pairs[chosen[batch]].T].astype(np.float32)
        anchors = proposals.anchors[chosen[batch]]
        warps, fit = _refine(first, second, anchors, proposals.warps[chosen[batch]])
        alike = fit.round(3) >= _LIKE
        agreement, area = _shared_detail(first[alike], second[alike], warps[alike] @ _offsets(anchors[alike], step=1))
        alike[alike] = (agreement.round(3) >= _AGREEMENT) & (area.round() >= _AREA)
        return (alike,)

    return _in_batches(check, len(chosen))[0]


def _in_batches(work: Callable[[slice], tuple[NDArray[Any], ...]], count: int, size: int = 32) -> list[NDArray[Any]]:
    """Each of the arrays that `work` returns, for all `count` items. A batch fits the processor's cache."""
    batches = [slice(start, start + size) for start in range(0, count, size)]
    with ThreadPoolExecutor(min(4, cpu_count())) as pool:
        done = bar(pool.map(work, batches), desc="Comparing images", total=len(batches))
        return [np.concatenate(parts) for parts in zip(*done, strict=True)]


def _views(pictures: Pictures) -> tuple[NDArray[np.float32], NDArray[np.int8], NDArray[np.int8]]:
    """For each view: y, x and zoom; each ring's harmonics; and their magnitudes, which no turn or mirror changes."""
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False, dtype=np.float32)
    rings = _RADII[:, None] * np.array([np.sin(angles), np.cos(angles)])[:, None]  # (2, rings, angles)
    places, samples = [], []
    for zoom in _ZOOMS:
        points = _blobs(pictures, 2.4 * zoom)
        if zoom == 1:
            points = np.concatenate([np.full_like(points[:, :1], _CENTRE), points], axis=1)
        y, x = np.moveaxis(points[..., None, None] + zoom * rings, 2, 0)
        samples.append(_sample(_texture(pictures, zoom), y, x))
        places.append(np.dstack([points, np.full_like(points[..., 0], zoom)]))
    waves = np.exp(-1j * np.outer(angles, _HARMONICS)) * np.sqrt(_HARMONICS)
    harmonics = np.concatenate(samples, axis=1) * np.sqrt(_RADII)[:, None] @ waves.astype(np.complex64).view(np.float32)
    harmonics = harmonics.reshape(-1, 2 * len(_RADII) * len(_HARMONICS))  # real and imaginary parts in turn
    magnitudes = np.abs(harmonics.view(np.complex64))
    keys = quantised(magnitudes - magnitudes.mean(axis=1, keepdims=True))
    return np.concatenate(places, axis=1).reshape(-1, 3), quantised(harmonics), keys


def _blobs(pictures: Pictures, width: float) -> NDArray[np.float32]:
    """(B, _BLOBS, 2): the highest peaks of the Hessian's determinant. Those near the centre survive a crop."""
    yy, xx, xy = (_blur(pictures, width, orders) for orders in ((2, 0), (0, 2), (1, 1)))
    height = yy * xx - xy * xy
    around = np.maximum(np.maximum(height[:, :-2], height[:, 2:]), height[:, 1:-1])
    around = np.maximum(np.maximum(around[..., :-2], around[..., 2:]), around[..., 1:-1])
    central = np.exp(-((np.arange(1, SIDE - 1, dtype=np.float32) - _CENTRE) ** 2) / 200)
    scores = (height[:, 1:-1, 1:-1] >= around) * around * np.outer(central, central)
    each, points = np.arange(len(pictures)), []
    for _ in range(_BLOBS):
        y, x = np.add(np.divmod(_highest(scores.reshape(len(each), -1)), SIDE - 2), 1)
        scores[each, y - 1, x - 1] = -1
        before, after = height[each, [y - 1, y], [x, x - 1]], height[each, [y + 1, y], [x, x + 1]]
        bend = np.maximum(2 * height[each, y, x] - before - after, 1e-6)
        points.append(np.array([y, x]) + np.clip((after - before) / (2 * bend), -0.5, 0.5))  # the top of a parabola
    return np.array(points, dtype=np.float32).transpose(2, 0, 1)


def _best_turn(first: NDArray[np.int8], second: NDArray[np.int8]) -> tuple[NDArray[np.floating], ...]:
    """The highest correlation of each two views, its angle, and -1 where it needs a mirror or else 1."""
    a, b = (
        unit(views.astype(np.float32)).view(np.complex64).reshape(len(views), len(_RADII), -1)
        for views in (first, second)
    )
    angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    waves = np.exp(-1j * np.outer(angles, _HARMONICS)).astype(np.complex64).view(np.float32)
    spectra = np.stack([np.einsum("brh,brh->bh", a.conj(), b), np.einsum("brh,brh->bh", a, b)], axis=1)
    correlations = (spectra.view(np.float32).reshape(2 * len(a), -1) @ waves.T).reshape(len(a), -1)
    mirrored, turn = np.divmod(_highest(correlations), len(angles))
    return correlations.max(axis=1), angles[turn], 1.0 - 2 * mirrored


def _highest(values: NDArray[np.floating]) -> NDArray[np.int64]:
    """The place of each row's first highest value."""
    return (-values).argmin(axis=1)


def _refine(
    first: Pictures, second: Pictures, anchors: NDArray[np.float32], warps: NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.floating]]:
    """Lucas-Kanade steps over a growing disc. Returns the affine warps, and the textures' correlation under them."""
    fixed, moving, offsets = _texture(first), _texture(second), _offsets(anchors, step=2)
    grid = np.array([fixed, *np.gradient(fixed, axis=(1, 2))])[..., _MIDDLE, _MIDDLE][..., ::2, ::2]
    values, *slopes = grid.reshape(3, len(first), -1)
    jacobian = np.concatenate([slope[:, None] * offsets for slope in slopes], axis=1)  # (B, 6, points)
    reach = np.hypot(offsets[:, 0], offsets[:, 1])
    for radius in (12, 16, 22, SIDE, SIDE):
        points = warps @ offsets
        used = (reach < radius) & (np.abs(points - _CENTRE) < _CENTRE).all(axis=1)
        found, weighted = _sample(moving, points[:, 0], points[:, 1]), jacobian * used[:, None]
        steps = np.linalg.solve(weighted @ jacobian.mT + np.eye(6), weighted @ (found - values)[..., None])
        warps = warps - warps[..., :2] @ steps.reshape(-1, 2, 3).astype(np.float32)
    return warps, np.vecdot(unit(values * used), unit(found * used))


def _shared_detail(
    first: Pictures, second: Pictures, points: NDArray[np.float32]
) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """The correlation of the aligned pictures' fine detail, and the area in which it agrees."""
    fixed = first[:, _MIDDLE, _MIDDLE]
    y, x = points.reshape(-1, 2, *fixed.shape[1:]).swapaxes(0, 1)
    overlap = np.maximum(np.abs(y - _CENTRE), np.abs(x - _CENTRE)) < _CENTRE - 2
    overlap &= np.hypot(*np.mgrid[_MIDDLE, _MIDDLE] - _CENTRE) < _CENTRE - _MARGIN
    aligned = fixed, _sample(second, y, x)
    weights = overlap * np.sqrt(_roundness(aligned[0]) * _roundness(aligned[1]))
    a, b = (weights * _evened(_blur(each, 0.7) - _blur(each, 1.4), 2) for each in aligned)
    # Stripes, grids and enlarged pixels are sums of a few column patterns, and unrelated pictures share them.
    patterns = np.linalg.eigh(a @ a.mT)[1][..., -_PATTERNS:]
    a, b = ((each - patterns @ (patterns.mT @ each)).reshape(-1, points.shape[2]) for each in (a, b))
    return np.vecdot(unit(a), unit(b)), np.clip(a * b, -1, 1).sum(axis=1)


def _roundness(pictures: Pictures) -> Pictures:
    """Near 1 at spots and corners, and near 0 where it is flat or at a smooth edge, which any two skulls share."""
    dy, dx = _blur(pictures, 0.8, (1, 0)), _blur(pictures, 0.8, (0, 1))
    yy, xx, xy = _blur(dy * dy, 2), _blur(dx * dx, 2), _blur(dy * dx, 2)
    return 4 * np.maximum(yy * xx - xy * xy, 0) / ((yy + xx) ** 2 + 0.01)


def _texture(pictures: Pictures, zoom: float = 1.0) -> Pictures:
    return _evened(_blur(pictures, 1.4 * zoom) - _blur(pictures, 4 * zoom), 4 * zoom)


def _evened(band: Pictures, width: float) -> Pictures:
    """Divided by the contrast around each pixel, but never so that less than a grey level looks like detail."""
    return np.divide(band, np.sqrt(_blur(band * band, width) + 1))


def _blur(pictures: Pictures, width: float, orders: tuple[int, int] = (0, 0)) -> Pictures:
    """A Gaussian blur, or its derivative of these orders along y and x."""
    side = pictures.shape[-1]
    return _gaussian(side, width, orders[0]).T @ pictures @ _gaussian(side, width, orders[1])


@cache
def _gaussian(side: int, width: float, order: int) -> NDArray[np.float32]:
    """The filter as a matrix: at this size a product is faster than a convolution."""
    return gaussian_filter1d(np.eye(side, dtype=np.float32), width, order=order)


def _offsets(anchors: NDArray[np.float32], step: int) -> NDArray[np.float32]:
    """(B, 3, points): y and x of the middle's pixels, less each anchor's, and 1."""
    y, x = np.mgrid[_MIDDLE, _MIDDLE][:, ::step, ::step].reshape(2, -1).astype(np.float32)
    return np.array([y, x, np.ones_like(y)]) - np.pad(anchors, [(0, 0), (0, 1)])[..., None]


def _sample(pictures: Pictures, y: NDArray[np.float32], x: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each picture between its pixels, at (B, ...) points. The border's values go on beyond it."""
    y, x = y.clip(0, SIDE - 1.001), x.clip(0, SIDE - 1.001)
    row, column, flat = np.floor(y), np.floor(x), pictures.ravel()
    at = (row * SIDE + column).astype(np.intp) + SIDE * SIDE * np.arange(len(y)).reshape(-1, *[1] * (y.ndim - 1))
    upper, lower = flat.take(at), flat.take(at + SIDE)
    upper += (flat.take(at + 1) - upper) * (x - column)
    lower += (flat.take(at + SIDE + 1) - lower) * (x - column)
    return upper + (lower - upper) * (y - row)
