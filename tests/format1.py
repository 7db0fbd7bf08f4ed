"""What the release of format 1 stored. Its absolute paths are kept as `{names}`."""

import shutil
from pathlib import Path

from tests.conformance import CHECKPOINT

SAMPLES = Path(__file__).parent / "data" / "format1"


def restored(folder, *names):
    """Copies of the samples in `folder`, as if they had been made there. It returns the first."""
    places = {"{samples}": folder, "{checkpoint}": CHECKPOINT, "{site-packages}": folder / "uninstalled"}
    for name in names:
        shutil.copytree(SAMPLES / name, folder / name)
        for path in (folder / name).rglob("*.json"):
            text = path.read_text()
            for placeholder, place in places.items():
                text = text.replace(placeholder, str(place))
            path.write_text(text)
    return folder / names[0]
