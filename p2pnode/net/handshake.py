"""The station-to-station handshake and the cipher that it yields. No I/O.

    dialler  -> magic, version, fresh key, a tag of that key under the network id
    listener -> 0, fresh key, encrypted(identity, signature)       or a refusal in the clear
    dialler  -> encrypted(identity, signature)

Both signatures cover the role, the version, the network id, both fresh keys and the signer's identity.

X25519 ignores the top bit of a public key. An end sets it if its processor has AES instructions, and if both
do, the cipher is AEGIS-256. A release that knows nothing of this leaves it clear, and keeps ChaCha20.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from nacl import bindings as sodium
from nacl.exceptions import CryptoError
from nacl.hashlib import blake2b
from nacl.signing import SigningKey, VerifyKey

from p2pnode.mpc.sodium import AEGIS, CHACHA, HAS_AES, Aead
from p2pnode.net.faults import Fault
from p2pnode.net.transport import NodeId, Unreachable

PROTOCOL_VERSION = 1

# The magic, the version and the two refusals keep their form in every version.
MAGIC = b"p2pnode"
_PREFIX = struct.Struct(">7sH")
_AGREED, _OTHER_VERSION, _WRONG_NETWORK = b"\0", b"\1", b"\2"
_KEY, _PROOF, _AES_BIT = 32, 32 + 64, 0x80


class GreetingRefused(Unreachable):
    """A greeting that cannot be taken up. `reply` tells the dialler why."""

    def __init__(self, fault: Fault, reply: bytes) -> None:
        super().__init__(fault)
        self.reply = reply


class Cipher:
    """One key for each direction, and the count of frames as the nonce."""

    def __init__(self, receiving: bytes, sending: bytes, aead: Aead) -> None:
        self.aead = aead
        self._receiving, self._sending = receiving, sending
        self._received, self._sent = count(), count()

    def seal(self, plain: bytes) -> memoryview:
        return self.aead.seal(self._sending, next(self._sent), plain)

    def open(self, frame: bytes | memoryview) -> memoryview:
        """A bad frame may be the work of anyone on the path, so it is not held against the peer."""
        if len(frame) < self.aead.tag_bytes:
            raise Unreachable("a frame was cut short on the way")
        try:
            return self.aead.unseal(self._receiving, next(self._received), frame)
        except CryptoError:
            raise Unreachable("a frame was changed, repeated or dropped on the way") from None


@dataclass(frozen=True)
class ChannelKeys:
    peer: NodeId
    cipher: Cipher
    transcript: bytes  # the same at both ends, and for no other session


class _Side:
    def __init__(self, key: SigningKey, network_id: bytes) -> None:
        self._key = key
        self._network = blake2b(network_id, digest_size=32, person=b"p2pnode network").digest()
        public, self._secret = sodium.crypto_kx_keypair()
        self._public = public[:-1] + bytes([public[-1] | _AES_BIT]) if HAS_AES else public

    def _greeting(self, public: bytes) -> bytes:
        tag = blake2b(public, digest_size=16, key=self._network).digest()
        return _PREFIX.pack(MAGIC, PROTOCOL_VERSION) + public + tag

    def _agree(self, theirs: bytes, *, dialler: bool) -> None:
        derive = sodium.crypto_kx_client_session_keys if dialler else sodium.crypto_kx_server_session_keys
        aead = AEGIS if self._public[-1] & theirs[-1] & _AES_BIT else CHACHA
        try:
            self._cipher = Cipher(*derive(self._public, self._secret, theirs), aead)
        except CryptoError:
            raise Unreachable(Fault.NOT_A_NODE) from None
        first, second = (self._public, theirs) if dialler else (theirs, self._public)
        self._transcript = blake2b(self._network + self._greeting(first) + second, digest_size=32).digest()

    def _claim(self, role: bytes, identity: NodeId) -> bytes:
        return b"p2pnode handshake " + role + self._transcript + identity

    def _prove(self, role: bytes) -> bytes:
        me = bytes(self._key.verify_key)
        return bytes(self._cipher.seal(me + self._key.sign(self._claim(role, me)).signature))

    def _check(self, role: bytes, proof: bytes) -> ChannelKeys:
        if len(proof) != _PROOF + self._cipher.aead.tag_bytes:
            raise Unreachable(Fault.NOT_A_NODE)
        plain = bytes(self._cipher.open(proof))
        peer, signature = plain[:_KEY], plain[_KEY:]
        try:
            VerifyKey(peer).verify(self._claim(role, peer), signature)
        except CryptoError:
            raise Unreachable("the other end could not prove its identity") from None
        return ChannelKeys(peer, self._cipher, self._transcript)


class Initiator(_Side):
    def greet(self) -> bytes:
        return self._greeting(self._public)

    def finish(
        self, reply: bytes, expected: NodeId | None, may_stand_in: Callable[[NodeId], bool] | None = None
    ) -> tuple[ChannelKeys, bytes]:
        """The session and the last message. A node that is refused never learns who dialled."""
        status, rest = reply[:1], reply[1:]
        if status == _OTHER_VERSION and len(rest) == 2:
            theirs = int.from_bytes(rest)
            older = "this node" if theirs > PROTOCOL_VERSION else "the node there"
            raise Unreachable(
                f"{Fault.OTHER_VERSION}: {theirs} there, {PROTOCOL_VERSION} here; upgrade p2pnode on {older}"
            )
        if reply == _WRONG_NETWORK:
            raise Unreachable(Fault.WRONG_NETWORK)
        if status != _AGREED or len(rest) < _KEY:
            raise Unreachable(Fault.NOT_A_NODE)
        self._agree(rest[:_KEY], dialler=True)
        session = self._check(b"listener", rest[_KEY:])
        if expected not in (None, session.peer) and not (may_stand_in and may_stand_in(session.peer)):
            raise Unreachable(Fault.OTHER_KEY)
        return session, self._prove(b"dialler")


class Listener(_Side):
    def reply(self, greeting: bytes) -> bytes:
        if len(greeting) < _PREFIX.size or not greeting.startswith(MAGIC):
            raise Unreachable(Fault.NOT_A_NODE)
        if _PREFIX.unpack_from(greeting)[1] != PROTOCOL_VERSION:
            raise GreetingRefused(Fault.OTHER_VERSION, _OTHER_VERSION + PROTOCOL_VERSION.to_bytes(2))
        theirs = greeting[_PREFIX.size : _PREFIX.size + _KEY]
        if len(theirs) < _KEY or greeting != self._greeting(theirs):
            raise GreetingRefused(Fault.WRONG_NETWORK, _WRONG_NETWORK)
        self._agree(theirs, dialler=False)
        return _AGREED + self._public + self._prove(b"listener")

    def finish(self, proof: bytes) -> ChannelKeys:
        return self._check(b"dialler", proof)
