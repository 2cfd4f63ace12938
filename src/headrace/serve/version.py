"""One version of a model: loaded, checked and warmed before any request reaches it."""

from __future__ import annotations

import copy
import itertools
from typing import Any

from headrace.core import errors
from headrace.saving.model import folder, load
from headrace.saving.model.signatures import DEFAULT_KEY
from headrace.serve import examples, proto_tensors, protos
from headrace.serve.config import Settings
from headrace.serve.failures import brief, invalid, log
from headrace.serve.scheduler import warm_up
from headrace.serve.signature import Signature
from headrace.wire import files, records

_WARMUP_FILE, _MOST_WARMUP_REQUESTS = "assets.extra/tf_serving_warmup_requests", 1000


class Version:
    """Raises if the model in `path` does not load, or its default signature or warm-up requests fail."""

    def __init__(self, number: int, path: str, settings: Settings) -> None:
        self.number, self.path = number, path
        tags, root = set(settings.saved_model_tags), folder.current(path)
        meta = load.select_graph(folder.read(root), tags, root)
        self.definitions = protos.SignatureDefMap(signature_def=meta.signature_def)
        self._signatures: dict[str, Signature] = {}
        self._refusals: dict[str, errors.OpError] = {}
        self._load_signatures(meta, load.load(path, tags), settings)
        if settings.enable_model_warmup and files.exists(requests := files.join(path, _WARMUP_FILE)):
            for record in itertools.islice(records.read(requests), _MOST_WARMUP_REQUESTS):
                self._replay(protos.PredictionLog.FromString(record), settings)

    def signature(self, name: str) -> Signature:
        """The signature of that name, or the default one for an empty name."""
        name = name or DEFAULT_KEY
        if name in self._signatures:
            return self._signatures[name]
        if name in self._refusals:
            raise copy.copy(self._refusals[name])
        raise invalid(f"There is no signature {brief(name)}. The signatures are {list(self._signatures)}.")

    def _load_signatures(self, meta: Any, loaded: Any, settings: Settings) -> None:
        for name in sorted(getattr(loaded, "signatures", ())):
            try:
                signature = Signature(name, meta, loaded)
                if settings.enable_model_warmup and not signature.changes_state:
                    _warm_with_zeros(signature, settings)
                self._signatures[name] = signature
            except errors.UnimplementedError as error:
                if name == DEFAULT_KEY:
                    raise
                log.warning("The signature %r of %s cannot be served: %s", name, self.path, error)
                self._refusals[name] = copy.copy(error)
        if not self._signatures:
            raise invalid("It has no signature that can be served. Pass `signatures` to tf.saved_model.save.")

    def _replay(self, entry: Any, settings: Settings) -> None:
        kind = entry.WhichOneof("log_type")
        if kind is None:
            raise invalid(f"{_WARMUP_FILE} may hold only requests to predict, classify or regress.")
        request, limit = getattr(entry, kind).request, settings.max_request_bytes
        signature = self.signature(request.model_spec.signature_name)
        if kind == "predict_log":
            arrays = proto_tensors.read_inputs(request.inputs, signature, limit)
        else:
            arrays = examples.read_message(request.input, signature, limit)
        warm_up(signature, arrays, settings.batching)


def _warm_with_zeros(signature: Signature, settings: Settings) -> None:
    try:
        warm_up(signature, signature.sample(), settings.batching)
    except (errors.UnimplementedError, errors.InternalError, errors.DataLossError):
        raise
    except errors.OpError:
        pass  # a sound model may well refuse zeros, or an empty string in place of an image
