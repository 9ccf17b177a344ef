from tests.store.plots import without_plots  # noqa: F401
