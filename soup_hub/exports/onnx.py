"""ONNX: the network alone, with a free batch size, and its labels, preprocessing and threshold as metadata."""

import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import torch
from PIL import Image
from torch import nn

from soup_hub.errors import SoupError
from soup_hub.options.evaluation import ExportOptions
from soup_hub.store.config import ModelConfig
from soup_hub.store.results import Cutoff, cutoff_fields

FILE, INPUT, OUTPUT = "model.onnx", "input", "logits"
OPSET = 18  # the oldest that torch writes without converting, so that old runtimes can read it
IR_VERSION = 8  # the one that came with that opset. Runtimes refuse a newer one, whatever the file holds


class Onnx:
    files: tuple[str, ...] = (FILE,)
    warnings: tuple[str, ...] = ()

    def __init__(self, config: ModelConfig, threshold: Cutoff | None, options: ExportOptions) -> None:
        if options.spacing or options.patch_size:
            raise SoupError("--spacing and --patch-size are for --format wsinfer. Leave them out.")
        if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
            raise SoupError('Exporting to ONNX needs onnxscript and onnxruntime: pip install ".[export]"')
        self._config, self._threshold = config, threshold

    def write(self, network: nn.Module, folder: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or onnxruntime reports each use to its makers
        from onnx_ir.passes.common import ClearMetadataAndDocStringPass

        config = self._config
        with _quietly():
            program = torch.onnx.export(
                network,
                (torch.zeros(2, *config.preprocessing.input_size),),  # a size of 1 would be built in
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                verbose=False,
            )
        assert program is not None
        ClearMetadataAndDocStringPass()(program.model)  # each node has a stack trace, with this machine's paths
        graph = program.model.graph
        for value in (
            *graph.inputs,
            *graph.initializers.values(),
            *(value for node in graph for value in node.outputs),
        ):
            value.metadata_props.clear()  # which that IR version lacks
        program.model.ir_version = IR_VERSION
        program.model.metadata_props.update(
            architecture=config.architecture,
            label_names=json.dumps(config.label_names),
            preprocessing=config.preprocessing.model_dump_json(),
            **({"license": config.license} if config.license else {}),
            task=config.task,
            **{name: each.model_dump_json() for name, each in cutoff_fields(self._threshold).items() if each},
        )
        program.save(folder / FILE)

    def load(self, folder: Path) -> Callable[[Sequence[Image.Image], torch.Tensor], torch.Tensor]:
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(folder / FILE, settings, providers=["CPUExecutionProvider"])
        return lambda images, inputs: torch.from_numpy(session.run([OUTPUT], {INPUT: inputs.numpy()})[0])


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals. Whether it did its work is checked afterwards."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
