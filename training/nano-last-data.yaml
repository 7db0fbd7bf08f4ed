# nano's third data. Its faults are now mostly near misses, and the teacher is stricter still about those.
teacher: {kind: checker, tolerance: 0.45}
generator: {kind: bagel, model: work/nano-own-sft/export}
vary:
  num_inference_steps: [2, 4]
negatives: 2
show_target: false
workers: 1
