# A short round for nano's verdicts, which the rounds of instructions left too lenient.
model: work/nano-follow-own-sft/export
data: [work/nano-margin-data, work/nano-margin-data, work/nano-follow-own-data]
train: [vit, understanding, generation]
packing: {tokens: 3072, timestep_shift: 10, judged: 2, text_dropout: 0.01, image_dropout: 0.01}
text_weight: 8
optimizer: {name: muon, learning_rate: 0.0005, warmup_steps: 10, decay_steps: 280, eps: 1.0e-8, weight_decay: 0.05}
max_steps: 320
activation_checkpointing: false
held_out: 0
seed: 5
