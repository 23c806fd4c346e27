"""What a case works with: the inputs, and islofs on one carrier."""

import time
from dataclasses import dataclass, replace

from . import EXPIRY
from .measure import Bench
from .results import Timing
from .sites import Islofs, Link


@dataclass(frozen=True)
class Trial:
    bench: Bench
    carrier: str

    @property
    def shrink(self) -> int:
        return self.bench.settings.shrink

    def site(self, *options: str) -> Islofs:
        return self.bench.islofs(self.carrier, Link(), *options)

    def timed(self, site: Islofs, script: str) -> tuple[str, Timing]:
        began = time.time()
        output = site.run(script)
        site.settle()
        timing = self.bench.account(site, began, time.time())
        return output, replace(timing, call_seconds=self.bench.call_seconds())

    def wait(self, full_seconds: float) -> float:
        return max(full_seconds / self.shrink, 3 * EXPIRY)
