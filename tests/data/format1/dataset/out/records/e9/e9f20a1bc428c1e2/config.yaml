generator:
  kind: custom
reasoner:
  kind: custom
loop:
  plan: true
  max_edits: 2
  candidates: 1
  keep: best
  verify: null
  review: false
runs: runs
