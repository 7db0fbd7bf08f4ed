import csv
import json

from tests.fakes import HashPainter, ScriptedJudge, plain, swatch
from vacot_agent.batch import Batch


def mugs(count, **more):
    return [{"id": f"m{n}", "prompt": f"mug {n} in image_1", "images": ["mug.png"], **more} for n in range(count)]


class Studio:
    """A folder with one photo. Each batch made here gets a new painter, whose calls are what that batch drew."""

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"
        swatch().save(folder / "mug.png")

    def write(self, rows):
        path = self.folder / ("rows.csv" if isinstance(rows, str) else "rows.jsonl")
        path.write_text(rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows))
        return path

    def batch(self, rows, script=(True,), loop=None, before=lambda: None, **options):
        self.painter, self.judge = HashPainter(before), ScriptedJudge(script)
        config = plain(**loop or {})
        return Batch(self.write(rows), self.out, config, generator=self.painter, reasoner=self.judge, **options)

    @property
    def drawn(self):
        return [transcript.prompt for transcript, _ in self.painter.calls]

    def table(self, delimiter=","):
        with (self.out / "results.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file, delimiter=delimiter))

    def images(self, *places):
        paths = (path for place in places or ("images", "failed") for path in (self.out / place).glob("[!.]*"))
        return {path.name: path.read_bytes() for path in paths}
