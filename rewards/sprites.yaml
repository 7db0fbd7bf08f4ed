# Similarity of crops in the practice world, for nano. It needs no model.
identity:
  detector: vacot_agent.sprites.similarity:Slots
  embedder: vacot_agent.sprites.similarity:Looks
  recognise_above: 1  # a creature on the wrong side does not count
  fail_below: 0.9
style: {model: "vacot_agent.sprites.similarity:Backdrop"}
attribute: {weight: 0}
custom:
  parts: {function: "vacot_agent.sprites.similarity:parts", weight: 10}
clip: {weight: 0}
copy_penalty: 0  # a creature never changes its pose, so a close copy is the right answer
