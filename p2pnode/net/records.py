"""What a member says of itself, over its signature: where it listens, and whom it is linked to directly."""

import struct
from typing import Annotated

import msgspec
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from p2pnode.errors import UserError
from p2pnode.net.address import check_address
from p2pnode.net.limits import MAX_ADDRESS_LENGTH, MAX_ADDRESSES, MAX_RECORD_LINKS
from p2pnode.net.transport import Misbehaviour, NodeId

Id = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
Version = tuple[Count, Count]  # the node's starts, and its changes since; no clock has a say


class AddressRecord(msgspec.Struct, frozen=True, array_like=True):
    node: Id
    version: Version
    addresses: Annotated[
        tuple[Annotated[str, msgspec.Meta(max_length=MAX_ADDRESS_LENGTH)], ...],
        msgspec.Meta(max_length=MAX_ADDRESSES),
    ]
    links: Annotated[tuple[Id, ...], msgspec.Meta(max_length=MAX_RECORD_LINKS)]
    signature: Annotated[bytes, msgspec.Meta(min_length=64, max_length=64)]


def sign_record(
    key: SigningKey,
    network_id: bytes,
    version: Version,
    addresses: tuple[str, ...],
    links: tuple[NodeId, ...],
) -> AddressRecord:
    record = AddressRecord(bytes(key.verify_key), version, addresses, links, b"")
    return msgspec.structs.replace(record, signature=key.sign(_signed(record, network_id)).signature)


def check_record(record: AddressRecord, network_id: bytes) -> None:
    try:
        VerifyKey(record.node).verify(_signed(record, network_id), record.signature)
        if any(check_address(address) != address for address in record.addresses):
            raise Misbehaviour("an address record with an oddly spelt address")
    except CryptoError:
        raise Misbehaviour("an address record with a bad signature") from None
    except UserError:
        raise Misbehaviour("an address record with an address that may not be dialled") from None


def _signed(record: AddressRecord, network_id: bytes) -> bytes:
    fields = (
        network_id,
        record.node,
        struct.pack(">QQ", *record.version),
        b"".join(record.links),
        *(address.encode() for address in record.addresses),
    )
    return b"p2pnode address record 1" + b"".join(len(field).to_bytes(4) + field for field in fields)
