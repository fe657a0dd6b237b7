"""What a user of MLServer writes to serve an encoder and an SVC. It runs in the peers' environment."""

from typing import Any

import joblib
import numpy as np
import onnxruntime
from mlserver import MLModel
from mlserver.codecs import StringCodec
from mlserver.types import InferenceResponse
from tokenizers import Tokenizer


class TextModel(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        self._session, self._svc = onnxruntime.InferenceSession("model.onnx"), joblib.load("model.joblib")
        self._tokenizer = Tokenizer.from_file("tokenizer.json")
        self._tokenizer.enable_padding()
        self._tokenizer.enable_truncation(256)
        return True

    async def predict(self, payload: Any) -> Any:
        encodings = self._tokenizer.encode_batch(StringCodec.decode_input(payload.inputs[0]))
        ids, mask = (
            np.array([one.ids for one in encodings]),
            np.array([one.attention_mask for one in encodings]),
        )
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = np.einsum("rtw,rt->rw", self._session.run(None, inputs)[0], mask.astype(np.float32))
        labels = self._svc.predict(sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()
        return InferenceResponse(model_name=self.name, outputs=[StringCodec.encode_output("label", labels)])
