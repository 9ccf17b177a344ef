"""What keeps the whole suite quick: figures that nobody looks at are not rendered, and slow files start first."""

import gc
import hashlib
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

SLOW_FIRST = "journeys federation tasks integrations training/test_processes studies cross_validation training brewing"

_render = Figure.savefig


def _fingerprint(figure, file, **settings):
    """In place of `savefig`: a tiny PNG that changes with what is plotted. The code that plots still runs."""
    digest = hashlib.sha256()
    for axes in figure.axes:
        arrays = [line.get_xydata() for line in axes.lines] + [image.get_array() for image in axes.images]
        for array in arrays + [points.get_offsets() for points in axes.collections]:
            digest.update(np.asarray(array).tobytes())
        digest.update(ascii([text.get_text() for text in (axes.title, *axes.texts)]).encode())
    Image.frombytes("L", (8, 4), digest.digest()).save(file, format="png")


@contextmanager
def _saving_with(savefig):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", savefig)
        yield


def rendered_figures():
    """For a shared fixture, whose figures must not depend on the test that happens to ask for it first."""
    return _saving_with(_render)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item, nextitem):
    with nullcontext() if item.get_closest_marker("figures") else _saving_with(_fingerprint):
        outcome = yield
    if nextitem is None or nextitem.path != item.path:
        _freeze()
    return outcome


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # imports make millions of objects, and hardly any garbage
    try:
        return (yield)
    finally:
        _freeze()
        gc.enable()


def _freeze():
    """Later collections skip all that is alive now. Every training ends with one, which would walk through torch."""
    gc.collect()
    gc.freeze()


def pytest_collection_modifyitems(items):
    """Or one worker would still be in a slow file long after the other has finished."""
    items.sort(key=lambda item: [f"tests/{start}" in item.nodeid for start in SLOW_FIRST.split()], reverse=True)
