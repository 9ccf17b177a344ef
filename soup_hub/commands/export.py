"""`export()`: a model for other programs, which is checked against plain timm before it is put in place."""

import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pandas import DataFrame

from soup_hub.exports.onnx import Onnx
from soup_hub.exports.targets import Target, write_checked
from soup_hub.exports.wsinfer import WsInfer
from soup_hub.options.evaluation import ExportOptions
from soup_hub.options.keywords import takes
from soup_hub.processes import join, on_main
from soup_hub.report.description import Description
from soup_hub.report.frames import Frames, text_column
from soup_hub.report.result import Result
from soup_hub.scoring.ensembles import common_labels, open_models
from soup_hub.scoring.thresholds import decision_rule
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.store.output_folder import OutputFolder
from soup_hub.store.results import Cutoff, Limits

log = logging.getLogger("soup_hub")


@dataclass(frozen=True, repr=False)
class Export(Result):
    folder: Path
    files: tuple[Path, ...]
    difference: float  # the largest between its logits and timm's, in the check
    threshold: Cutoff | None = None  # the soup's; None: the arg max decides
    warnings: tuple[str, ...] = ()

    def describe(self) -> Description:
        lines = [f"On the images of its check, its logits are within {self.difference:.1g} of timm's."]
        if self.threshold and not self.warnings:
            what = "limits" if isinstance(self.threshold, Limits) else "threshold"
            lines.append(f"Its metadata holds the soup's {what}, which the program that runs it has to apply.")
        return Description("Export", lines, self.warnings).at(f"Wrote {' and '.join(map(str, self.files))}")

    def frames(self) -> Frames:
        yield "files", DataFrame({"file": text_column(map(str, self.files)), "difference": self.difference})


@takes(ExportOptions)
def export(options: ExportOptions) -> Export:
    """Returns the files that were written."""
    join()
    return on_main(lambda: _export(options))


def _export(options: ExportOptions) -> Export:
    folder = OutputFolder(Path(options.output))
    folder.check()
    (model,) = open_models([options.source], GivenSettings.of(options))
    common_labels([model])
    threshold = decision_rule([model])
    target: Target = (Onnx if options.format == "onnx" else WsInfer)(model.config, threshold, options)
    folder.check_free(target.files)

    log.info("Exporting %s.", model.shown)
    with tempfile.TemporaryDirectory(prefix="soup_hub-") as draft:
        difference = write_checked(target, model.config, model.read(), Path(draft), options)
        files = folder.add_files(Path(draft))
    for warning in target.warnings:
        log.warning("%s", warning)
    return Export(folder.path, files, difference, threshold, target.warnings)
