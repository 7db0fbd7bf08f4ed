generator:
  kind: painter
  mistakes: 1.0
reasoner:
  kind: checker
  tolerance: 1.0
loop:
  plan: true
  max_edits: 0
  candidates: 1
  keep: best
  verify: null
  review: false
runs: runs
