import numpy as np
import pytest
import torch
import transformers
from tiny import make_tokenizer, save_model

from hfystore import HfyError
from hfystore.model.checkpoint import Checkpoint
from hfystore.model.language_model import LanguageModel
from hfystore.model.prompt import Part


def test_encoding_loads_only_the_lower_layers(tiny_model):
    model = LanguageModel(Checkpoint(tiny_model), 1)
    model.encode([np.arange(5)])
    assert len(model.lower.layers) == 1
    assert model._upper is None


def test_a_text_has_the_same_states_alone_and_in_a_batch(tiny_model):
    model = LanguageModel(Checkpoint(tiny_model), 2)
    short, long = (model.vocabulary.encode(text).ids for text in ("A goat.", "The ferry. " * 40))
    alone, batched = model.encode([short])[0], model.encode([long, short])[1]
    assert len(long) > 16 > len(short) == len(batched)
    torch.testing.assert_close(alone, batched, atol=0.05, rtol=0.05)


def test_number_type_is_not_part_of_the_identity(tiny_model):
    one, other = (
        LanguageModel(Checkpoint(tiny_model), 2, dtype=dtype)
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert one.identity == other.identity
    ids = [np.arange(10, 50)]
    similarity = torch.cosine_similarity(one.encode(ids)[0], other.encode(ids)[0].float())
    assert similarity.min() > 0.995


def test_a_model_that_gives_nan_is_refused(tiny_model):
    model = LanguageModel(Checkpoint(tiny_model), 2)
    model.lower.module.get_input_embeddings().weight[500] = torch.nan
    with pytest.raises(HfyError, match="NaN"):
        model.encode([np.array([499, 500])])


SMALL = {"vocab_size": 1000, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (
            transformers.AutoModel,
            transformers.T5Config(d_model=16, d_ff=16, num_layers=2, vocab_size=1000),
        ),
        (transformers.AutoModelForMaskedLM, transformers.BertConfig(**SMALL, intermediate_size=16)),
        (
            transformers.AutoModelForCausalLM,
            transformers.RwkvConfig(**SMALL | {"num_hidden_layers": 4}),
        ),
    ],
)
def test_an_architecture_that_cannot_be_split_is_refused_by_name(tmp_path, kind, config):
    kind.from_config(config).save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(HfyError, match=f"the {config.model_type} architecture cannot be split"):
        LanguageModel(Checkpoint(str(tmp_path)), 2)


def test_missing_weights_are_not_filled_at_random(tmp_path):
    save_model(tmp_path)
    config = transformers.AutoConfig.from_pretrained(tmp_path, attention_bias=True)
    config.save_pretrained(tmp_path)
    with pytest.raises(HfyError, match="lacks the weight"):
        LanguageModel(Checkpoint(str(tmp_path)), 1)


def test_real_weights_give_the_tokens_of_generate():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = LanguageModel(Checkpoint(name), 4, device="cpu", dtype=torch.float32)
    whole = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    chat = [{"role": "user", "content": "Name a seabird."}]
    ids = transformers.AutoTokenizer.from_pretrained(name).apply_chat_template(
        chat, add_generation_prompt=True
    )["input_ids"]
    assert model.template.render([("user", ["Name a seabird."])]) == [Part(ids)]
    expected = whole.generate(torch.tensor([ids]), max_new_tokens=10, do_sample=False)[
        0, len(ids) :
    ]
    assert [step[0] for step in model.generate([[Part(ids)]], 10)] == [
        t for t in expected.tolist() if t != 2
    ]
    assert len(model.identity.revision) == 40


def test_a_real_base_model_answers_from_injected_states(tmp_path):
    from hfystore import Bank

    bank = Bank.create(tmp_path / "kb", "openai-community/gpt2", layer=2)
    bank.add(["The survey launch is called the Marram Belle.", "Dinner is served at six."])
    # GPT-2 goes on to invent names, for which its sentence would be declined.
    answer = bank.ask("What is the survey launch called?", max_new_tokens=16, abstain=False)
    assert "Marram Belle" in answer.text
