"""Tiny random models with a real tokenizer, built in a moment and without a download."""

from functools import cache
from pathlib import Path

import torch
import transformers as t
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

ROOT = Path(__file__).parent.parent
HANDBOOK = ROOT / "examples" / "handbook"
FIXTURES = ROOT / "tests" / "fixtures"
CHAT = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
VOCABULARY = 1000
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
QWEN35 = SHAPE | {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
GEMMA3 = SHAPE | {
    "head_dim": 16,
    "sliding_window": 6,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
}
VISION = {"hidden_size": 16, "intermediate_size": 16}
CONFIGS = {
    "llama": lambda **changes: t.LlamaConfig(**SHAPE | changes),
    "qwen2": lambda: t.Qwen2Config(**SHAPE),
    "qwen3": lambda: t.Qwen3Config(**SHAPE, head_dim=16),
    "qwen3.5": lambda: t.Qwen3_5TextConfig(**QWEN35),
    "qwen3.5-multimodal": lambda: t.Qwen3_5Config(
        text_config=QWEN35,
        vision_config=VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 64},
    ),
    "mistral": lambda: t.MistralConfig(**SHAPE, sliding_window=6),
    "gemma3": lambda: t.Gemma3TextConfig(**GEMMA3),
    "gemma3-multimodal": lambda: t.Gemma3Config(
        text_config=GEMMA3,
        vision_config=VISION | {"num_hidden_layers": 1, "num_attention_heads": 2},
    ),
    "phi3": lambda: t.Phi3Config(**SHAPE),
    "gpt2": lambda: t.GPT2Config(
        vocab_size=VOCABULARY,
        n_embd=64,
        n_layer=4,
        n_head=4,
        bos_token_id=1,
        eos_token_id=2,
        initializer_range=0.1,
    ),
}


@cache
def _trained():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 1,
        special_tokens=["<|pad|>", "<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [path.read_text("utf-8") for path in sorted(HANDBOOK.rglob("*.*"))]
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_tokens(["<think>"])
    return tokenizer.to_str()


def make_tokenizer(template=CHAT):
    """It pads on the left and truncates, as some do; neither may have any effect."""
    backend = Tokenizer.from_str(_trained())
    backend.enable_truncation(16)
    backend.enable_padding(direction="left", length=16)
    return t.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|end|>",
        pad_token="<|pad|>",
        padding_side="left",
        chat_template=template,
    )


def save_model(folder, architecture="llama", seed=0, template=CHAT, **changes):
    torch.manual_seed(seed)
    multimodal = architecture.endswith("multimodal")
    kind = t.AutoModelForImageTextToText if multimodal else t.AutoModelForCausalLM
    kind.from_config(CONFIGS[architecture](**changes)).save_pretrained(folder)
    make_tokenizer(template).save_pretrained(folder)
    return str(folder)


def save_embedder(folder, seed=0):
    """Its vector is about the mean of its tokens' own, so texts that share words are alike."""
    torch.manual_seed(seed)
    shape = {"hidden_size": 96, "intermediate_size": 32, "num_attention_heads": 2}
    model = t.BertModel(t.BertConfig(vocab_size=VOCABULARY, num_hidden_layers=1, **shape))
    model.embeddings.word_embeddings.weight.data *= 50
    model.save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return str(folder)
