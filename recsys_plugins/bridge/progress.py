"""An estimate of a long training's time, from its first batches."""

from time import perf_counter

from recsys_plugins.console import logger

MEASURED_SECONDS = 5.0
LONG_RUN_SECONDS = 120.0


class TimeEstimate:
    """Logs, once, how long a training will take, unless it is expected to be short."""

    def __init__(self, model: str, epochs: int, may_stop_early: bool) -> None:
        self.model, self.epochs, self.may_stop_early = model, epochs, may_stop_early
        self.start: tuple[float, float] | None = None
        self.estimated = False

    def after_step(self, epochs_done: float) -> None:
        """Record the progress so far, as a fractional number of epochs, and log the estimate once it is reliable."""
        # The clock starts after the first step, because earlier work, such as encoding text, is not repeated.
        self.start = self.start or (perf_counter(), epochs_done)
        seconds, epochs = perf_counter() - self.start[0], epochs_done - self.start[1]
        if self.estimated or seconds < MEASURED_SECONDS or epochs <= 0:
            return
        self.estimated, per_epoch = True, seconds / epochs
        if per_epoch * self.epochs >= LONG_RUN_SECONDS:
            total = f"{_duration(per_epoch * self.epochs)} for epochs={self.epochs}"
            unless = ", unless it stops early" if self.may_stop_early else ""
            logger.info(f"{self.model}: about {_duration(per_epoch)} an epoch, so {total}{unless}.")


def _duration(seconds: float) -> str:
    if seconds < 99:
        return f"{seconds:.2g} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
