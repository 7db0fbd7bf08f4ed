# Flow-GRPO on nano, with a similarity reward on crops. The exact checker has no part in the reward.
model: work/nano-last-sft/export
data: work/nano-last-data
reward: sprites
# One long stochastic step, which ends where a creature's traits are being settled. The whole group shares the pass
# that is trained, so a large group costs no more to replay than a small one.
sampling: {num_inference_steps: 3, timestep_shift: 3}
exploration: {step: cps, noise_level: 0.8, window: 1, within: 2}
group_size: 32
groups: 4
updates: 1
members_per_pass: 32
spread: round  # most groups are all right
beta: 0.2  # without it, noise wears down what was already right, and the reward falls
edit_share: 0
optimizer: {name: muon, learning_rate: 3.0e-4, warmup_steps: 5, decay_steps: 200, betas: [0.9, 0.99], eps: 1.0e-12}
activation_checkpointing: false
max_steps: 320
save_every: 80
validate_every: 80
validation_requests: 80
