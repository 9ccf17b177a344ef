"""The folder of `predict --explain`: a PNG for each image, under the heat map of its answer."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath

from soup_hub.data.cohort import Cohort
from soup_hub.errors import SoupError
from soup_hub.metrics.intervals import Values
from soup_hub.processes import on_main
from soup_hub.report.pictures import heat_picture
from soup_hub.scoring.heat_maps import HeatMaps
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.output_folder import ReportFolder

_LONGEST = 200  # bytes of a name


@contextmanager
def explaining(
    path: Path, given: Sequence[object], models: Sequence[Ingredient], whole: Cohort
) -> Iterator[Callable[[Cohort, Values], None]]:
    """Yields what draws some of the samples, given the outputs' weights. An earlier call's maps go at the end."""
    if any(
        isinstance(each, str | os.PathLike) and path.resolve().is_relative_to(Path(each).resolve()) for each in given
    ):
        raise SoupError(f"{path} is among the images, so its maps would be taken for more. Choose another --explain.")
    folder, names, drawing = ReportFolder(path, "predict"), _file_names(whole.names.tolist()), list[HeatMaps]()
    with ExitStack() as stack:

        def begin() -> Path:
            folder.check()
            drawing.extend(HeatMaps(model, whole, models[0].config.label_names or ()) for model in models)
            return stack.enter_context(folder.replacing())

        def draw(samples: Cohort, weights: Values) -> None:
            for row, heats in enumerate(zip(*(each.of(samples, weights) for each in drawing), strict=True)):
                heat_picture(samples.take([row]), heats).save(draft / names[samples.positions[row]], compress_level=3)

        draft = on_main(begin)
        yield lambda samples, weights: on_main(lambda: draw(samples, weights))


def _file_names(paths: Sequence[str]) -> list[str]:
    """From below the folder that all share, as in `benign_001.png`. Those that would be alike are numbered."""
    parts = [PurePath(path).parts for path in paths]
    shared, names, taken = len(os.path.commonprefix([each[:-1] for each in parts])), [], set()  # noqa: RUF071
    for each in parts:
        stem = re.sub(r"(\.nii)?\.[a-z]\w*$", "", "_".join(each[shared:]), flags=re.IGNORECASE)
        name = stem = os.fsencode(stem)[-_LONGEST:].decode(errors="ignore").lstrip("./_") or "image"
        number = 1
        while name.casefold() in taken:
            name = f"{stem}-{(number := number + 1)}"
        taken.add(name.casefold())
        names.append(f"{name}.png")
    return names
