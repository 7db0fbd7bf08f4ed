"""A server whose painter keeps a bill of its own, as a hosted service would. Run it with a folder and a port."""

import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL.Image import Image

from vacot_agent.benchmarks.serving.client import PRACTICE
from vacot_agent.images import Size
from vacot_agent.serve import create_app
from vacot_agent.serve.listening import listen, run_server, url_of
from vacot_agent.sprites.backends import Painter
from vacot_agent.transcript import Transcript

WORKERS = 2
BILL = "bill.txt"


class BillingPainter(Painter):
    def __init__(self, bill: Path) -> None:
        super().__init__()
        self.bill = bill

    def generate(self, transcript: Transcript, size: Size, seeds: Sequence[int]) -> Iterator[Image]:
        with self.bill.open("a") as file:
            file.writelines(f"{seed}\n" for seed in seeds)
        time.sleep(0.02)
        return super().generate(transcript, size, seeds)


if __name__ == "__main__":
    folder, listener = Path(sys.argv[1]), listen("127.0.0.1", int(sys.argv[2]))
    app = create_app(PRACTICE, folder / "server", generator=BillingPainter(folder / BILL), workers=WORKERS)
    sys.stdout.write(f"{url_of(listener)}\n")
    run_server(app, listener)
