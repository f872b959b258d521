"""The file that holds a study's figures, and what a reader can rely on once the cohort has signed it."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from p2pnode.chain.signing import digest, model_hash
from p2pnode.models.formats import STUDY_FORMAT
from p2pnode.models.plan import Study

FIGURES = ""  # the name of the figures that go with a single analysis; no analysis has it

_ENVELOPE = ("format", "version", "checksum", "protocol")


class Protocol(Struct, frozen=True, forbid_unknown_fields=True):
    """What was agreed. Its hash is in the request, which is on the chain before any owner is asked."""

    text: str
    salt: str
    models: dict[str, str]  # the hash of each model file that is scored, by analysis


class _StudyFile(Struct):
    format: str
    protocol: Protocol


def protocol_of(study: Study) -> Protocol:
    scored = {name: each.evaluated for name, each in study.analyses.items()}
    return Protocol(
        study.text, study.salt, {name: each.hash for name, each in scored.items() if each and each.hash}
    )


def protocol_hash(protocol: Protocol) -> bytes:
    return digest("study", (protocol.salt, protocol.text, sorted(protocol.models.items())))


def protocol_in(document: bytes) -> Protocol | None:
    """None unless it is a study's."""
    try:
        file = msgspec.json.decode(document, type=_StudyFile)
    except msgspec.DecodeError:
        return None
    return file.protocol if file.format == STUDY_FORMAT else None


def hashes(files: Mapping[str, bytes]) -> tuple[bytes, ...]:
    return tuple(map(model_hash, files.values()))


def report_in(document: bytes) -> dict[str, Any]:
    """The keys of a result, from a file of figures."""
    return {key: value for key, value in msgspec.json.decode(document).items() if key not in _ENVELOPE}
