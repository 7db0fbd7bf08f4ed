# nano's last round of SFT. It mixes instructions with ordinary requests, and the painter's mistakes with its own.
model: work/nano-follow-sft/export
data:
  - work/nano-follow-data
  - work/nano-follow-own-data
  - work/nano-follow-own-data
  - work/nano-follow-own-data
  - work/nano-follow-own-data
  - work/nano-follow-own-data
train: [vit, understanding, generation]
packing: {tokens: 3072, timestep_shift: 10, draws: 2, judged: 1, text_dropout: 0.01, image_dropout: 0.01}
text_weight: 4
optimizer: {name: muon, learning_rate: 0.0012, warmup_steps: 10, decay_steps: 700, eps: 1.0e-8, weight_decay: 0.05}
max_steps: 1000
activation_checkpointing: false
held_out: 0.002
save_every: 100
seed: 4
