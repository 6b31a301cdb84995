import random

import pytest
import torch
from PIL import Image

from models.chat import Prompt
from models.engine.load import build_codec, load_model, read_model
from models.training.finetuning.batches import Collator, answer_loss
from models.training.finetuning.examples import SftExample, TrainingOptions
from models.training.finetuning.trainer import PROJECTOR, LoraTrainer
from streams.errors import Misconfigured
from tests.models.engine import families
from tests.models.engine.families import FAST, OTHERS

pytestmark = pytest.mark.slow

SEEING = [family for family in FAST + OTHERS if family is not families.llama]
RED, BLUE = (Image.new("RGB", (32, 32), colour) for colour in ("red", "blue"))
LOOKS = [
    [SftExample(Prompt("Look.", [RED, "What?"]), "red")],
    [SftExample(Prompt("Look.", [BLUE, RED, "What is it?"]), "both")],
    [SftExample(Prompt("Look.", ["Nothing?"]), "no")],
]
DTYPES = [torch.float32, torch.bfloat16]
BRIEF = TrainingOptions(epochs=1, batch=2, rate=0.01, seed=0)


def saved(family, folder):
    model, processor = families.build(family, "cpu")
    model.save_pretrained(folder / "base")
    processor.save_pretrained(folder / "base")
    return str(folder / "base")


def changed(before, after):
    old, new = (read_model(str(name), torch.float32)[0].state_dict() for name in (before, after))
    assert old.keys() == new.keys()
    return {name for name in old if not torch.equal(old[name], new[name])}


def stock_loss(model, codec, example):
    """One example alone, by the library's own loss with the prompt masked."""
    request = codec.encode(example.prompt)
    answer = codec.tokenizer.encode(example.answer) + [codec.tokenizer.eos_token_id] * (not example.choice)
    prompt = [*request.prefix, *request.tokens]
    media = {
        name: torch.nn.functional.pad(torch.as_tensor(value), (len(request.prefix), len(answer)))
        if "token_type" in name
        else torch.as_tensor(value)
        for name, value in request.media.items()
    }
    labels = torch.tensor([[-100] * len(prompt) + answer])
    return model(input_ids=torch.tensor([prompt + answer]), labels=labels, **media).loss


def words(chance):
    return "".join(chance.choices("ab ", k=chance.randint(1, 6)))


@pytest.mark.parametrize("family", FAST + OTHERS)
def test_a_batch_has_the_loss_and_gradient_of_its_answers_alone(family):
    model, processor = families.build(family, "cpu")
    codec, chance = build_codec("tiny", processor), random.Random(0)
    texts = [
        [
            SftExample(Prompt("Judge.", [post, words(chance)]), words(chance), bool(at % 2))
            for at in range(count)
        ]
        for post, count in ((words(chance), count) for count in (1, 3, 2))
    ]
    weight = model.get_input_embeddings().weight
    batches = [texts, texts[:1], LOOKS]
    expected = [
        torch.stack([stock_loss(model, codec, example) for group in groups for example in group]).mean()
        for groups in batches
    ]
    collator = Collator(model, codec)
    for groups, alone in zip(batches, expected, strict=True):
        together = answer_loss(model, collator(groups))
        torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)
        gradients = (torch.autograd.grad(loss, weight)[0] for loss in (together, alone))
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_the_policy_and_each_post_are_read_once_and_an_answer_stays_text():
    model, processor = families.build(families.llama, "cpu")
    policy, posts = "p" * 300, ("x" * 100, "y" * 100)
    groups = [[SftExample(Prompt(policy, [post, ask]), "<|end|>") for ask in "12"] for post in posts]
    batch = Collator(model, build_codec("tiny", processor))(groups)
    read = processor.decode(batch["inputs"]["input_ids"][0])
    assert (read.count(policy), read.count(posts[0]), read.count(posts[1])) == (1, 1, 1)
    assert batch["targets"].tolist().count(processor.eos_token_id) == 4
    assert len(batch["inputs"]["logits_to_keep"]) == len(batch["targets"]) == 4 * 8


@pytest.mark.parametrize(
    ("family", "full", "dtype"),
    [
        *((family, False, torch.float32) for family in SEEING),
        (families.smolvlm, False, torch.bfloat16),
        *((families.smolvlm, True, dtype) for dtype in DTYPES),
    ],
)
def test_stage_one_changes_only_the_projector_and_no_stage_the_tower(family, full, dtype, tmp_path):
    base = saved(family, tmp_path)
    trainer = LoraTrainer(base, BRIEF._replace(full=full), train_projector=True, dtype=dtype)
    for stage, decoder in (("one", False), ("two", True)):
        trainer.train(LOOKS[:2] * 2, list, tmp_path / f"work-{stage}", decoder=decoder)
        trainer.save(tmp_path / stage)
    first, second = changed(base, tmp_path / "one"), changed(tmp_path / "one", tmp_path / "two")
    assert first
    assert all(PROJECTOR.match(name) for name in first)
    rest = {name for name in second if not PROJECTOR.match(name)}
    assert rest and second & first
    assert all(".language_model.layers." in name or ".text_model.layers." in name for name in rest)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_tower_sees_each_picture_once(tmp_path, dtype):
    trainer = LoraTrainer(saved(families.smolvlm, tmp_path), BRIEF, train_projector=True, dtype=dtype)
    calls = []
    encoder = trainer.model.get_base_model().model.vision_model.encoder
    encoder.register_forward_hook(lambda *_: calls.append(1))
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):  # As the `Trainer` does.
        first, again = (answer_loss(trainer.model, trainer.collator(LOOKS)) for _ in range(2))
    model, processor = families.build(families.smolvlm, "cpu")
    uncached = answer_loss(model, Collator(model, build_codec("tiny", processor))(LOOKS))
    assert len(calls) == 2 and first == again
    torch.testing.assert_close(first, uncached, atol=0.05 if dtype == torch.bfloat16 else 1e-5, rtol=1e-6)


def test_the_engine_answers_as_it_was_trained(tmp_path):
    base = saved(families.llama, tmp_path)
    groups = [
        [SftExample(Prompt("Judge.", [text * 9]), answer)] for text, answer in (("a", "ye"), ("b", "no"))
    ]
    prompts = [group[0].prompt for group in groups]
    trainer = LoraTrainer(base, TrainingOptions(epochs=1, batch=8, rate=0.01, seed=0))
    trainer.train(groups * 120, list, tmp_path / "work")
    trainer.save(tmp_path / "adapter")
    assert load_model(tmp_path / "adapter").generate(prompts, 2) == ["ye", "no"]
    assert load_model(base).generate(prompts, 2) != ["ye", "no"]

    (tmp_path / "adapter/adapter_model.safetensors").rename(tmp_path / "adapter/adapter_model.bin")
    with pytest.raises(Misconfigured, match=r"no adapter_model\.safetensors"):
        load_model(tmp_path / "adapter")


def test_a_stopped_run_resumes_and_ends_as_an_unbroken_one(tmp_path):
    base, seen = saved(families.smolvlm, tmp_path), []

    def run(name, stop=None):
        def examples(group):
            seen.append(group)
            if len(seen) == stop:
                raise KeyboardInterrupt
            return group

        seen.clear()
        trainer = LoraTrainer(base, BRIEF, train_projector=True)
        trainer.train(LOOKS[:2] * 5, examples, tmp_path / f"work-{name}")
        trainer.save(tmp_path / name)

    run("unbroken")
    with pytest.raises(KeyboardInterrupt):
        run("broken", stop=9)
    (cut := tmp_path / "work-broken/checkpoint-4").mkdir()
    (cut / "trainer_state.json").write_text("{")
    run("broken")
    assert 0 < len(seen) < 10
    assert not changed(tmp_path / "unbroken", tmp_path / "broken")
    run("broken")
    assert not seen
    assert not changed(tmp_path / "unbroken", tmp_path / "broken")


@pytest.mark.parametrize("family", FAST)
def test_probes_change_no_answer_but_give_lora_an_input_that_tells_the_labels_apart(family, tmp_path):
    trainer, chance = LoraTrainer(saved(family, tmp_path), BRIEF), random.Random(0)
    texts = ["".join(chance.choices("xyz" if at % 2 else "abc", k=chance.randint(4, 9))) for at in range(160)]
    posts = [[Prompt("Judge.", [text, question]) for question in ("Bad?", "Which?")] for text in texts]
    batch = trainer.collator([[SftExample(prompts[0], "no", True)] for prompts in posts[-20:]])
    before = answer_loss(trainer.model, batch)
    trainer.init_from_probes(posts[:-20], [["rude"] * (at % 2) for at in range(140)], tmp_path / "work")

    heard = []
    probes = trainer.model.get_decoder().layers[0].self_attn.v_proj.lora_A["default"]
    probes.register_forward_hook(lambda _, __, output: heard.append(output[0, :, 0]))
    assert torch.equal(answer_loss(trainer.model, batch), before)
    _, *unseen = (part.sum() for part in heard[0].split([len(mask) for mask in batch["inputs"]["branches"]]))
    assert min(unseen[1::2]) > max(unseen[::2])
