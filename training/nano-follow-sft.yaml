# nano's fourth round of SFT: it meets a person's instructions, and version 2 of the layout.
model: work/nano-grpo/export
data: work/nano-follow-data
card:
  layout: {name: trained, version: 2, language: sprites}
train: [vit, understanding, generation]
packing: {tokens: 3072, timestep_shift: 10, judged: 1, text_dropout: 0.01, image_dropout: 0.01}
text_weight: 4
optimizer: {name: muon, learning_rate: 0.0015, warmup_steps: 50, eps: 1.0e-8, weight_decay: 0.05}
max_steps: 500
activation_checkpointing: false
held_out: 0.005
seed: 3
