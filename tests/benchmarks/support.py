"""Stand-ins for the benchmarks' data and models."""

import json
from pathlib import Path

import open_clip
import torch
import transformers as hf
from safetensors.torch import save_file

from vacot_agent.benchmarks.omnicontext.benchmark import TASKS
from vacot_agent.sprites.records import write_records


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def sprites_context(folder, tasks=TASKS):
    """Requests of the practice world in OmniContext's columns, one for each of `tasks`."""
    write_records(folder / "held-out.jsonl", len(tasks), held_out=True)
    return [
        {"key": f"k{n}", "task_type": task, "instruction": line["instruction"], "input_images": line["references"]}
        for n, (task, line) in enumerate(zip(tasks, read_lines(folder / "held-out.jsonl"), strict=True))
    ]


def prompt(tag, *include, **more):
    """A line of GenEval's file. A clause is a class's name, or a dict with `name` for `class`."""
    clauses = [{"name": clause} if isinstance(clause, str) else dict(clause) for clause in include]
    clauses = [{"class": clause.pop("name"), "count": 1, **clause} for clause in clauses]
    return {"tag": tag, "include": clauses, "prompt": f"a photo of a {clauses[-1]['class']}", **more}


def save_mask2former(folder, sees=None):
    """The real class with random weights, under the labels' other spellings. Every query may be made to see a class."""
    torch.manual_seed(0)
    config = hf.Mask2FormerConfig(
        backbone_config=hf.SwinConfig(
            embed_dim=4, patch_size=32, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_indices=[1, 2, 3, 4]
        ),
        id2label={index: {0: "person", 57: "sofa"}.get(index, f"class {index}") for index in range(80)},
        **dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"], 32),
        **{"encoder_feedforward_dim": 32, "encoder_layers": 1, "decoder_layers": 2, "num_attention_heads": 2},
        num_queries=3,
    )
    model = hf.Mask2FormerForUniversalSegmentation(config)
    if sees is not None:
        model.class_predictor.bias.data[sees] = 20
    published = {name: weight for name, weight in model.state_dict().items() if ".swin.layernorm." not in name}
    model.save_pretrained(folder, state_dict=published)
    hf.Mask2FormerImageProcessor(size={"height": 384, "width": 384}).save_pretrained(folder)
    return str(folder)


def save_clip(folder):
    torch.manual_seed(0)
    config = {
        "embed_dim": 8,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {"width": 8, "heads": 1, "layers": 1},
    }
    folder.mkdir(parents=True)
    weights = open_clip.CLIP(**config).state_dict()
    for name in ("text_projection", "visual.proj", "ln_final.bias", "visual.ln_post.bias"):
        weights[name] += 1  # so that cosines are positive, and CLIPScore is not 0
    save_file(weights, folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return str(folder)
