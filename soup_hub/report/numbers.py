"""How figures are written, in cards and in the terminal alike."""

UNDEFINED = "n/a"


def percent(rate: float | None) -> str:
    """A rate from 0 to 1, as in `93.1%`."""
    return UNDEFINED if rate is None else f"{rate * 100:.{_places(rate * 100, 1, (0, 100))}f}%"


def decimal(value: float | None, places: int = 3) -> str:
    return UNDEFINED if value is None else f"{value:.{_places(value, places, (0, 1))}f}"


def points(difference: float | None) -> str:
    """A difference of rates in percentage points, with its sign."""
    if difference is None:
        return UNDEFINED
    value = round(difference * 100, 9)
    return f"{value:+.{_places(value, 1, (0,))}f}" if value else "0.0"


def signed(difference: float) -> str:
    """A difference of figures that are written as decimals."""
    value = round(difference, 11)
    return f"{value:+.{_places(value, 3, (0,))}f}" if value else "0.000"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _places(value: float, least: int, landmarks: tuple[int, ...]) -> int:
    """Enough decimals that a near miss is not rounded to "perfect" or to "none"."""
    return next((places for places in range(least, least + 4) if round(value, places) not in landmarks), least)
