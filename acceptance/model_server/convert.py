"""Downloads a small chat model and writes it as GGUF: `python convert.py FILE`.

llama.cpp's packages leave out its own converter. This one knows only this model's architecture and tokenizer.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 - gives NumPy the bfloat16 type of the weights
import numpy
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def describe_network(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def interleave_halves(weights, heads):
    """Transformers rotates each head's two halves against each other, and llama.cpp neighbouring rows."""
    rows = numpy.arange(len(weights)).reshape(heads, 2, -1)
    return weights[rows.transpose(0, 2, 1).ravel()]


def add_weights(writer, config, tensors):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in tensors.items():
        if heads := rotated_heads.get(name.split(".")[-2]):
            weights = interleave_halves(weights, heads)
        precision = numpy.float16 if weights.ndim > 1 else numpy.float32
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.astype(precision))


def add_tokenizer(writer, folder):
    vocabulary = gguf.BpeVocab(folder)
    tokens, _, kinds = zip(*vocabulary.all_tokens(), strict=True)
    special = {token["id"] for token in json.loads((folder / "tokenizer.json").read_bytes())["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if at in special else kind for at, kind in enumerate(kinds)]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def convert(target):
    folder = Path(
        snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"])
    )
    config = json.loads((folder / "config.json").read_bytes())
    unfinished = target.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    describe_network(writer, config)
    add_tokenizer(writer, folder)
    add_weights(writer, config, load_file(folder / "model.safetensors"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(target)


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
