generator:
  kind: painter
  mistakes: 1.0
reasoner:
  kind: checker
  tolerance: 1.0
loop:
  plan: true
  max_edits: 1
  candidates: 2
  keep: best
  verify: null
  review: false
runs: runs
