"""Sentence encoders for tests: a tiny one, with texts that it understands, and a real one."""

import json
import string
from functools import cache
from pathlib import Path

import numpy as np
import pytest

REAL = "Xenova/all-MiniLM-L6-v2"
TOPICS = {
    "card": ["card", "pin", "chip", "contactless", "visa", "plastic", "atm", "swipe"],
    "loan": ["loan", "mortgage", "borrow", "interest", "debt", "repay", "lender", "credit"],
    "travel": ["travel", "flight", "hotel", "abroad", "trip", "airport", "luggage", "holiday"],
    "food": ["food", "pizza", "soup", "dinner", "recipe", "bread", "salad", "lunch"],
}
FILLERS = ["my", "the", "is", "please", "help", "where", "with", "a", "about", "not", "has", "i", "need"]
_CHARACTERS = string.ascii_lowercase + string.digits


def messages(count, topics=("card", "loan", "travel"), seed=0):
    """Texts and their topics, in turn. Each has two words of its topic, one of any, and some fillers."""
    rng, texts = np.random.default_rng(seed), []
    labels = [topics[row % len(topics)] for row in range(count)]
    for label in labels:
        own, other = rng.choice(TOPICS[label], 2), rng.choice(TOPICS[rng.choice(topics)])
        texts.append(" ".join(rng.permutation([*own, other, *rng.choice(FILLERS, rng.integers(2, 7))])))
    return texts, labels


def tiny_encoder(folder, *, pooling="mean_tokens", width=16, max_tokens=32, seed=0, edit=None):
    """Write an encoder as sentence-transformers lays one out, and return the folder's path as text.

    The words of a topic lie close together, and other words are spelt out. Every token sees the others, so
    any pooling can be learnt from, and padding that is not masked shows. `edit` changes the ONNX model.
    """
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

    folder, rng = Path(folder), np.random.default_rng(seed)
    topic_of = {word: at for at, words in enumerate(TOPICS.values()) for word in words}
    pieces = [*_CHARACTERS, *(f"##{one}" for one in _CHARACTERS)]
    tokens = list(dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *topic_of, *FILLERS, *pieces]))
    tokenizer = Tokenizer(models.WordPiece({token: at for at, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    centres, vectors = rng.normal(size=(len(TOPICS), width)), 0.4 * rng.normal(size=(len(tokens), width))
    for word, topic in topic_of.items():
        vectors[tokens.index(word)] += centres[topic]
    model = _graph(vectors.astype(np.float32))
    if edit is not None:
        edit(model)
    layers = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    files = {
        "modules.json": [
            {"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in layers.items()
        ],
        "1_Pooling/config.json": {f"pooling_mode_{pooling}": True},
        "sentence_bert_config.json": {"max_seq_length": max_tokens},
    }
    for inner in ("onnx", "1_Pooling"):
        (folder / inner).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "onnx/model.onnx").write_bytes(model.SerializeToString())
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


def _graph(vectors):
    """Each token's vector, plus the mean of those of its text."""
    from onnx import numpy_helper, parser

    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        tiny (int64[rows, tokens] input_ids, int64[rows, tokens] attention_mask)
            => (float[rows, tokens, {vectors.shape[1]}] last_hidden_state)
        <int64[1] along_tokens = {{1}}, int64[1] along_width = {{2}}>
        {{
            own = Gather(vectors, input_ids)
            flat_mask = Cast<to = 1>(attention_mask)
            mask = Unsqueeze(flat_mask, along_width)
            masked = Mul(own, mask)
            total = ReduceSum(masked, along_tokens)
            count = ReduceSum(mask, along_tokens)
            context = Div(total, count)
            last_hidden_state = Add(own, context)
        }}""")
    model.graph.initializer.append(numpy_helper.from_array(vectors, "vectors"))
    return model


def real_encoder(name=REAL):
    """The name of the smallest real encoder, once its graph is downloaded. Skips where no hub answers."""
    if problem := _download(name):
        pytest.skip(f"needs {name} from the model hub, which does not answer: {problem}")
    return name


@cache
def _download(name):
    from huggingface_hub import errors, hf_hub_download

    try:
        hf_hub_download(name, "onnx/model.onnx")
    except (OSError, errors.EntryNotFoundError, errors.HfHubHTTPError) as error:
        return type(error).__name__
    return None
