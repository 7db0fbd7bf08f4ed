# The small model that ships in the package. It knows only the practice world: see docs/nano.md.
# Memory: any CPU. Licence: Apache-2.0.
generator: {kind: bagel, model: nano}

loop:
  max_edits: 2
  redraw: false  # here a second edit mends far more than a fresh draw
