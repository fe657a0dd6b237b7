"""A model's files on the hub. Its list of files says which exist, so a fault never passes for an absence."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from svmcore.base.extras import optional_module
from svmcore.base.record import Record
from svmcore.errors import InvalidFieldError
from svmcore.features.onnx_graph import unsuitable

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class _Listing(Record):
    commit: str
    files: frozenset[str]
    base_models: tuple[str, ...]


class NotOnHubError(InvalidFieldError):
    """The hub answers, and has no such model for this user."""


class HubModel:
    """One commit of it. Where the hub does not answer, the last one that was used here."""

    def __init__(self, name: str) -> None:
        hub, constants, errors = (
            optional_module(f"huggingface_hub{part}", "encoder") for part in ("", ".constants", ".errors")
        )
        self.name, self._hub, self._offline = name, hub.HfApi(), False
        self._kept = Path(constants.HF_ASSETS_CACHE, "svmserve", f"{name.replace('/', '--')}.json")
        try:
            self._listing = self._listed(constants.HF_HUB_ETAG_TIMEOUT)
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            cure = "check the name; a private model needs HF_TOKEN"
            raise NotOnHubError("encoder", f"{name!r} is no folder, and not on the model hub", cure) from None
        except Exception as error:  # Its HTTP library's errors share no base class with its own.
            try:
                self._listing, self._offline = _Listing.model_validate_json(self._kept.read_bytes()), True
            except (OSError, ValueError):
                raise self._fault("the list of files", error) from None

    def __call__(self, file: str) -> Path | None:
        """The downloaded file, or None if the model has none of that name."""
        if file not in self._listing.files:
            return None
        where = {"revision": self._listing.commit, "local_files_only": self._offline}
        try:
            return Path(self._hub.hf_hub_download(self.name, file, **where))
        except Exception as error:
            raise self._fault(file, error) from None

    def original(self) -> "HubModel | None":
        """A conversion to ONNX leaves the pooling behind, but its card names the model that it came from."""
        if len(names := self._listing.base_models) == 1 and HUB_NAME.fullmatch(names[0]):
            with suppress(NotOnHubError):
                return HubModel(names[0])
        return None

    def remember(self) -> None:
        """Once the files are here, so that a later run needs no network."""
        with suppress(OSError):
            self._kept.parent.mkdir(parents=True, exist_ok=True)
            draft = self._kept.with_suffix(f".{os.getpid()}")
            draft.write_text(self._listing.model_dump_json())
            draft.replace(self._kept)

    def _listed(self, seconds: float) -> _Listing:
        info = self._hub.model_info(self.name, timeout=seconds)
        base: Any = (info.card_data and info.card_data.get("base_model")) or ()
        return _Listing(
            commit=info.sha,
            files=frozenset(one.rfilename for one in info.siblings),
            base_models=(base,) if isinstance(base, str) else base,
        )

    def _fault(self, wanted: str, error: Exception) -> InvalidFieldError:
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        cause = f"status {status}" if status else type(error.__cause__ or error).__name__
        cure = "check the network and the name, and try again; or give a folder that holds the encoder"
        return unsuitable(f"the model hub did not give {wanted} of {self.name!r} ({cause})", cure)
