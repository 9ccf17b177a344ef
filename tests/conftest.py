import os
import tempfile

# Set before any Hugging Face library is imported. A test is offline unless it asks for the stand-in, `hub`.
_home = tempfile.TemporaryDirectory(prefix="soup-hub-tests-")
os.environ.update(
    HF_HOME=f"{_home.name}/hf",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_XET="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    SOUP_HUB_CACHE=f"{_home.name}/cache",
    ACCELERATE_MIXED_PRECISION="no",  # or results would depend on the hardware
    ORT_DISABLE_TELEMETRY="1",
    OMP_NUM_THREADS="1",
    COLUMNS="1000",  # so that no sentence is wrapped
)
os.environ.pop("HF_TOKEN", None)

pytest_plugins = ["tests.standin.fixtures", "tests.support.speed", "tests.support.fixtures"]


def pytest_configure(config):
    """Results would depend on the hardware, so a GPU is hidden from all tests but those that `-m gpu` selects."""
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
