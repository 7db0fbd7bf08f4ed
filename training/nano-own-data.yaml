# nano's second data: its own first version draws the negatives, so it learns to see the faults that it really makes.
teacher: {kind: checker, tolerance: 0.6}  # nano ends up more lenient than its teacher, so it is taught a margin
generator: {kind: bagel, model: work/nano-sft/export}
vary:
  num_inference_steps: [3, 4, 8]
  cfg_text_scale: [1, 1, 1, 1.5]
negatives: 3
show_target: false
workers: 1
