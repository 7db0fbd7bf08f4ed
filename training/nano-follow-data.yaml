# Data with a person's instructions. The painter often ignores the last one, as a picture does before its edit.
teacher: {kind: checker}
generator: {kind: painter, mistakes: 1}
negatives: 2
show_target: false
workers: 1
