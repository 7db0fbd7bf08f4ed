"""docs/paper.md, from data to every table. A folder under a hub id's name stands in for each model and dataset."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import datasets
import transformers as hf

from tests.backends.server import Server, completion
from tests.benchmarks.support import prompt, save_clip, save_mask2former, sprites_context, write_lines
from tests.commands import ROOT, sets, vacot_json
from tests.conformance import pipeline
from tests.rewards import test_models as tiny
from tests.training.tiny import CARD
from vacot_agent.backends.bagel import BagelPipeline
from vacot_agent.backends.bagel.card import Card
from vacot_agent.backends.bagel.checkpoint import PUBLISHED
from vacot_agent.benchmarks.geneval.models import JudgeSettings
from vacot_agent.benchmarks.omnicontext.benchmark import TASKS
from vacot_agent.config import load_config
from vacot_agent.rewards import load_recipe
from vacot_agent.sprites.records import write_records

LAUNCHER = ["--nproc-per-node", "8", "-m", "vacot_agent"]
TRAINING = sets(precision="float32", export_dtype="float32", device="cpu", max_steps=1, held_out=0)
TRAINING += sets(optimizer__warmup_steps=0, optimizer__learning_rate=0.001)


def commands_on_the_page():
    """As a shell expands them. Its `torchrun` only prints, and it has no PATH, so it can start nothing."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/paper.md").read_text(), re.DOTALL)
    script = "\n".join(["torchrun() { printf '%q ' \"$@\"; echo; }", *blocks[1:]])  # the first block downloads
    shell = [shutil.which("bash"), "--norc", "-euc", script]
    lines = list(map(shlex.split, subprocess.check_output(shell, env={"PATH": "/nowhere"}, text=True).splitlines()))
    assert all(line[:4] == LAUNCHER for line in lines)
    return [line[4:] for line in lines]


def save_models():
    pipe, reward, judge = pipeline(), load_recipe("objsim-clip-pickscore"), JudgeSettings()
    BagelPipeline(pipe.model, pipe.vae, pipe.tokenizer, Card(**CARD)).save_pretrained(Path(PUBLISHED))
    tiny.grounding_dino(reward.identity.detector)
    tiny.dino_v1(reward.identity.embedder)
    tiny.save(
        reward.pickscore.model, hf.CLIPModel(hf.CLIPConfig(text_config=tiny.CLIP_TEXT, vision_config=tiny.VISION))
    )
    pictures = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    tiny.save(reward.pickscore.processor, hf.CLIPProcessor(pictures, tiny.clip_tokenizer()))
    save_mask2former(judge.detector)
    save_clip(Path(reward.clip.model))


def save_data():
    echo = Path("data/echo-4o/Multi-Reference-Image")
    write_records(echo / "multi-ic/sprites.jsonl", 2)
    (echo / "multi-ic/sprites-images").rename(echo / "multi_refer_images_input")
    context = Path("OmniGen2/OmniContext")
    datasets.Dataset.from_list(sprites_context(context, [TASKS[0], TASKS[3]])).save_to_disk(context)
    Path("data/geneval/prompts").mkdir(parents=True)
    write_lines(Path("data/geneval/prompts/evaluation_metadata.jsonl"), [prompt("single_object", "dog")])


def shrink(words, server):
    """What is added to a command. A tiny model rambles to every limit, so it reasons in one run only."""
    if words[0] == "data":
        return sets(teacher="{kind: checker}", vary__num_inference_steps=[1, 2])
    if words[1] == "sft":
        return TRAINING + sets(card__vit_size=CARD["vit_size"], packing__tokens=2000)
    if words[1] == "grpo":
        rollouts = sets(size="96x48", sampling__num_inference_steps=2, exploration="{window: 1, within: 1}")
        return TRAINING + rollouts + sets(groups=1, group_size=2, updates=1, edit_share=0)
    if words[1] == "geneval":
        return ["--samples", "1", *sets(reasoner=json.dumps(server.config("openai")))]
    reasoner = [] if words[-1].endswith("no-refinement") else sets(reasoner="{kind: checker}")
    return ["--size", "96x48", *reasoner, *sets(judge__base_url=f"{server.url}/v1")]


def test_the_pages_commands_at_tiny_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    save_models()
    save_data()
    with Server() as server:
        work, mark = server.work, completion('{"reasoning": "so so", "score": 7}')
        server.work = lambda request: mark if request.body["model"] == "gpt-4.1" else work(request)
        printed = {Path(words[-1]): vacot_json(*words, *shrink(words, server)) for words in commands_on_the_page()}

        manual = re.findall(r"^vacot (eval .*)", (ROOT / "docs/benchmarks.md").read_text(), re.MULTILINE)
        omnicontext, geneval = map(shlex.split, manual)
        by_itself = ["--task", TASKS[0], "--judge", "bagel", *sets(judge__model=PUBLISHED, reasoner__kind="checker")]
        assert vacot_json(*omnicontext, "--size", "96x48", *by_itself)["counts"]["scored"] == 1
        assert vacot_json(*geneval, *shrink(geneval, server), "--draw-only")["counts"]["unjudged"] == 1
        assert Path("work/geneval/official/00000/samples/0000.png").is_file()

    def weights(folder):
        return Path(folder, "model.safetensors").read_bytes()

    exports = [result["export"] for result in printed.values() if "export" in result]
    assert len({weights(folder) for folder in [PUBLISHED, *exports]}) == 6

    runs = {out.name: next(out.glob("batch/runs/*/*")) for out in printed if out.parent.name == "eval"}
    used = {load_config(run / "config.yaml").generator.model for run in runs.values()}
    assert {Path(folder).resolve() for folder in used} == {Path(folder).resolve() for folder in [PUBLISHED, *exports]}
    assert all(
        result["counts"]["scored"] == result["counts"]["images"] for result in printed.values() if "counts" in result
    )
    results = {name: json.loads((run / "result.json").read_text()) for name, run in runs.items()}
    rounds = [len(results[name]["rounds"]) for name in ("no-refinement", "two-images", "ours", "five-images")]
    assert rounds == [1, 2, 3, 5]
    assert len(results["no-planning"]["checklist"]) == len(results["bagel"]["checklist"]) == 1
    assert len(results["no-refinement"]["checklist"]) > 1
