# The near misses that nano makes after learning instructions.
teacher: {kind: checker, tolerance: 0.45}
generator: {kind: bagel, model: work/nano-follow-own-sft/export}
vary:
  num_inference_steps: [2, 3]
negatives: 2
show_target: false
workers: 1
