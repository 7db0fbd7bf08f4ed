# nano draws the negatives again, so that it goes on seeing its own near misses.
teacher: {kind: checker, tolerance: 0.45}
generator: {kind: bagel, model: work/nano-follow-sft/export}
vary:
  num_inference_steps: [3, 4]
negatives: 2
show_target: false
workers: 1
