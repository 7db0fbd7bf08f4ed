# What `loop.verify: auto` measures with: the core dependencies, one small model and the CPU.
identity:
  detector: null  # subjects are found by their looks
  embedder: facebook/dinov2-small
style: {weight: 0}
clip: {weight: 0}
runtime: {device: cpu, dtype: auto}  # the GPU's memory is left to the generator
