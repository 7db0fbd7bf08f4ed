# Every check type, and the prompt. CSD (2.4 GB) is downloaded only when a checklist has a style item.
identity:
  detector: IDEA-Research/grounding-dino-tiny
  embedder: facebook/dinov2-small
  fail_below: 0.5  # measured for this embedder only
style:
  model: tomg-group-umd/CSD-ViT-L
clip:
  model: timm/vit_base_patch32_clip_224.openai
