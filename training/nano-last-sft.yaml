# nano's third round of SFT, which is for its verdicts.
model: work/nano-own-sft/export
data: work/nano-last-data
train: [vit, understanding, generation]
packing: {tokens: 3072, timestep_shift: 10, draws: 1, text_dropout: 0.03, image_dropout: 0.03}
text_weight: 8
optimizer: {name: muon, learning_rate: 0.001, warmup_steps: 50, decay_steps: 1100, eps: 1.0e-8, weight_decay: 0.05}
max_steps: 1400
activation_checkpointing: false
held_out: 0.005
seed: 2
