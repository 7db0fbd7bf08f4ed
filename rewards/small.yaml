# `auto` with CLIP for the prompt, and DETR to pick a named subject out of a reference. Under 1 GB, and usable on a CPU.
# DETR knows only the 80 COCO classes by name. Style items are not scored.
identity:
  detector: facebook/detr-resnet-50
  embedder: facebook/dinov2-small
  fail_below: 0.5  # measured for this embedder only
style:
  weight: 0
clip:
  model: timm/vit_base_patch32_clip_224.openai
